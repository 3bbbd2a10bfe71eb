package replayer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer/publish"
)

// maxReplays is how many replays one instance runs at a time. A paced one may last for hours.
const maxReplays = 16

// requestSubject is where a namespace's replayer takes requests.
func requestSubject(n topology.Names) string { return string(n.Namespace) + "-api.replay" }

// replayRequest asks for a replay. It can name no file and no other server, and its
// To must be <namespace>-replay or begin with that and a dot.
type replayRequest struct {
	Source string `json:"source"` // a session, or a subject filter
	bus.ReplayOptions
	// Wait, if false, has the reply come before the first event rather than after the last.
	Wait *bool `json:"wait,omitempty"`
}

// replayReply answers a replayRequest.
type replayReply struct {
	*bus.Replayed
	Failure *llm.Failure `json:"failure,omitempty"`
}

// Run answers requests until ctx ends, which cuts short the replays under way.
// It calls ready once it is listening. Any number of instances may run.
func Run(ctx context.Context, j *journal.Journal, ready func()) error {
	sub, err := j.Conn().QueueSubscribeSync(requestSubject(j.Names()), j.Names().Of("replayer"))
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
	if err := j.Conn().RetryFlush(ctx); err != nil {
		return err
	}
	ready()
	for slots := make(chan struct{}, maxReplays); ; {
		msg, err := sub.NextMsgWithContext(ctx)
		if errors.Is(err, nats.ErrSlowConsumer) {
			continue
		} else if err != nil {
			return err
		}
		select {
		case slots <- struct{}{}:
			running.Go(func() {
				defer func() { <-slots }()
				answer(ctx, j, msg)
			})
		default:
			respond(msg, replayReply{Failure: llm.Failf(bus.CodeUnavailable, "%d replays are under way, which is the limit", maxReplays)})
		}
	}
}

func answer(ctx context.Context, j *journal.Journal, msg *nats.Msg) {
	request, err := parseRequest(msg.Data, j.Names())
	if err != nil {
		respond(msg, replayReply{Failure: llm.Failf(llm.CodeInvalidRequest, "%.500v", err)})
		return
	}
	answered := false
	if request.Wait != nil && !*request.Wait {
		request.Started = func(r bus.Replayed) {
			answered = true
			respond(msg, replayReply{Replayed: &r})
		}
	}
	result, err := publish.FromStream(ctx, j, request.Source, request.ReplayOptions)
	var reply replayReply
	if result.Stream != "" {
		reply.Replayed = &result
	}
	if err != nil {
		reply.Failure = bus.FailureOf(err)
	}
	if !answered {
		respond(msg, reply)
	} else if err != nil {
		j.Logger().Warn("a replay was cut short", "replay", result.ID, "events", result.Events, "error", err)
	}
}

func parseRequest(body []byte, names topology.Names) (r replayRequest, err error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return r, fmt.Errorf("want a JSON object with source, and any of since, until, labels, to, speed and wait: %w", err)
	}
	// A requester must not use this service's permissions to publish on subjects of its choice.
	if own := names.ReplayPrefix(); r.To != "" && !strings.HasPrefix(r.To+".", own+".") {
		return r, fmt.Errorf("a request can replay only to %s or below it, such as %[1]s.debug", own)
	}
	return r, nil
}

func respond(msg *nats.Msg, reply replayReply) {
	body, _ := json.Marshal(reply) // strings and numbers only
	_ = msg.Respond(body)          // a plain publish has nobody to answer
}
