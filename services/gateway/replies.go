package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
)

const (
	indexTimeout = 5 * time.Second
	// indexPause is how long a bucket that cannot be opened, for want of permission say, is left alone.
	indexPause = time.Minute
)

// replyIndex finds the session that holds a reply, for a client that names none.
// It maps a conversation.Fingerprint's keys to session ids, and holds no content.
type replyIndex struct {
	mu       sync.Mutex
	bucket   jetstream.KeyValue
	failedAt time.Time
}

// open returns the bucket. During a pause it returns nil.
func (x *replyIndex) open(ctx context.Context, j *journal.Journal) (jetstream.KeyValue, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.bucket != nil || time.Since(x.failedAt) < indexPause {
		return x.bucket, nil
	}
	name := j.Names().Replies()
	bucket, err := j.Conn().JS.KeyValue(ctx, name)
	if err != nil {
		x.failedAt = time.Now()
		return nil, fmt.Errorf("open bucket %s: %w", name, err)
	}
	x.bucket = bucket
	return bucket, nil
}

// withIndex only logs a failure: a call can go on without the state, as it does after a change of provider.
func (g *gateway) withIndex(use func(context.Context, jetstream.KeyValue) error) {
	ctx, cancel := context.WithTimeout(g.life, indexTimeout)
	defer cancel()
	bucket, err := g.replies.open(ctx, g.j)
	if bucket != nil {
		err = use(ctx, bucket)
	}
	if err != nil {
		g.logger.Warn("a tool loop with no "+headerSession+" may lose its provider's private state", "error", err)
	}
}

// remember notes where a reply is, if the provider will want something of it back with its tools' results.
func (g *gateway) remember(call *submitted, reply llm.Message) {
	if call.asked == nil || len(reply.ToolCalls()) == 0 || reply.Source.ReplayState == nil && !call.restored {
		return
	}
	g.withIndex(func(ctx context.Context, bucket jetstream.KeyValue) error {
		_, err := bucket.PutString(ctx, call.asked.Key(reply), call.Session().ID())
		return err
	})
}

// recall returns the history of the session that made a request's latest tool calls, if that is known.
func (g *gateway) recall(in *httpRequest) (history []llm.Message) {
	key := conversation.LastToolKey(in.Messages)
	if key == "" {
		return nil
	}
	g.withIndex(func(ctx context.Context, bucket jetstream.KeyValue) error {
		entry, err := bucket.Get(ctx, key)
		var session *bus.Session
		if err == nil {
			session, err = g.client.Session(string(entry.Value()), nil)
		}
		if err == nil {
			history, err = session.History(ctx)
		}
		if errors.Is(err, jetstream.ErrKeyNotFound) || errors.Is(err, bus.ErrPruned) {
			return nil
		}
		return err
	})
	return history
}
