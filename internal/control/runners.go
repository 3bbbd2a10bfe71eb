package control

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

// runnerSubject is where the runner with that token says that it is alive. The token may be "*".
// Its answers go to such a subject too, so that an agent needs no right to publish to other users' inboxes.
func runnerSubject(j *journal.Journal, token string) string {
	return j.Names().Control("runner." + token)
}

// AnswerAsRunner says that the runner with that token is alive, until resign is called.
func AnswerAsRunner(j *journal.Journal, token string) (resign func(), err error) {
	return j.Conn().Answer(runnerSubject(j, token), func([]byte) []byte { return nil })
}

// RunnerAlive reports whether a runner still has its run. A wrong no is safe, since the log
// fences that runner, but costs the result of its running tool. So it says yes if it cannot tell.
func RunnerAlive(ctx context.Context, j *journal.Journal, token string) bool {
	for start := time.Now(); ; {
		err := askRunner(ctx, j, token, answerTimeout)
		absent := errors.Is(err, nats.ErrNoResponders)
		switch {
		case err == nil, ctx.Err() != nil, !j.Conn().IsConnected():
			return true
		case absent && !othersMayBeReconnecting(j), time.Since(start) > reconnectTime:
			return false
		}
		_ = backoff.Sleep(ctx, reconnectTime/10)
	}
}

// RunnerAbsent reports whether the server says, within the timeout, that a runner is not on the bus. It may be reconnecting.
func RunnerAbsent(ctx context.Context, j *journal.Journal, token string, timeout time.Duration) bool {
	return errors.Is(askRunner(ctx, j, token, timeout), nats.ErrNoResponders)
}

func askRunner(ctx context.Context, j *journal.Journal, token string, timeout time.Duration) error {
	if events.ValidateID("runner", token) != nil {
		return nats.ErrNoResponders
	}
	answers, err := j.Conn().SubscribeSync(runnerSubject(j, events.NewID()))
	if err != nil {
		return err
	}
	defer func() { _ = answers.Unsubscribe() }()
	if err := j.Conn().PublishRequest(runnerSubject(j, token), answers.Subject, nil); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err = answers.NextMsgWithContext(ctx)
	return err
}
