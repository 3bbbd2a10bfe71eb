package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// A stream at its MaxBytes refuses every message alike. The watermarks keep it
// from getting there, but a burst can outrun them, and a call that was accepted
// must still end. So a closing event that is refused lifts the limit a little.
const (
	overdraftStep = 128 << 10
	// minOverdraft is how far even the smallest limit may be lifted. A larger one may double.
	minOverdraft = 64 << 20
	// overdraftTries allows for other writers taking the room first.
	overdraftTries = 16
)

// overdraft makes a process change the stream's limit once at a time.
type overdraft struct {
	sync.Mutex
	refused time.Time // it may lack the right to, which takes seconds to find out
}

// closes reports whether an event brings a call, or a session, nearer to its end.
func closes(e events.Event) bool {
	if run, ok := e.Data.(*events.Run); ok {
		return len(run.Chunks) == 1 && run.Finish() != nil
	}
	return e.Type().Kind() != events.KindInput || e.Type() == events.TypePruned
}

// withOverdraft runs store, and again if the stream was full and now has room for msgs.
func (j *Journal) withOverdraft(ctx context.Context, msgs []*nats.Msg, store func() error) error {
	err := store()
	for try := 0; errors.Is(err, ErrFull) && try < overdraftTries && j.overdraw(ctx, msgs); try++ {
		err = store()
	}
	return err
}

// overdraw makes room for msgs, and reports whether there is now some.
func (j *Journal) overdraw(ctx context.Context, msgs []*nats.Msg) bool {
	var need int64
	for _, msg := range msgs {
		need += int64(msg.Size()) + EnvelopeRoom
	}
	j.overdraft.Lock()
	defer j.overdraft.Unlock()
	info, err := j.StreamInfo(ctx)
	if err != nil || info.Config.MaxBytes <= 0 {
		return false
	}
	limit, wanted := topology.LimitOf(info.Config), int64(info.State.Bytes)+need
	if wanted <= info.Config.MaxBytes {
		return true
	}
	if wanted > limit+max(limit, minOverdraft) || time.Since(j.overdraft.refused) < natsconn.MaxOutage {
		return false
	}
	if err = j.setLimit(ctx, topology.WithLimit(info.Config, limit, wanted+overdraftStep)); err != nil && ctx.Err() == nil {
		j.logger.Warn("the stream is full and its limit cannot be lifted, so calls end only once there is room", "error", err)
		j.overdraft.refused = time.Now()
	}
	return err == nil
}

// RestoreLimit takes back what the stream's limit was lifted by, if the stream is within it again.
func (j *Journal) RestoreLimit(ctx context.Context) error {
	j.overdraft.Lock()
	defer j.overdraft.Unlock()
	info, err := j.StreamInfo(ctx)
	if err != nil {
		return err
	}
	limit := topology.LimitOf(info.Config)
	if limit == info.Config.MaxBytes || int64(info.State.Bytes) > limit {
		return nil
	}
	return j.setLimit(ctx, topology.WithLimit(info.Config, limit, 0))
}

func (j *Journal) setLimit(ctx context.Context, config jetstream.StreamConfig) error {
	return j.conn.RetryRequest(ctx, func(ctx context.Context) error {
		_, err := j.conn.JS.UpdateStream(ctx, config)
		return err
	})
}
