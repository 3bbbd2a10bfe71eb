package caller

import (
	"context"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
)

// rememberedCancels covers the cancels that overtake their calls on the way here.
const rememberedCancels = 4096

// stops hangs up attempts on a cancel or at their deadline. If it misses one, the retrier fences the attempt.
type stops struct {
	j   *journal.Journal
	sub *nats.Subscription
	// A trigger at or before this position may have been cancelled before the subscription began.
	deafUntil uint64

	mu      sync.Mutex
	guarded map[journal.Stop]*guarded
	heard   *simplelru.LRU[journal.Stop, struct{}]
}

type guarded struct{ cancel context.CancelCauseFunc }

func listenForStops(ctx context.Context, j *journal.Journal) (s *stops, err error) {
	s = &stops{j: j, guarded: map[journal.Stop]*guarded{}}
	s.heard, _ = simplelru.NewLRU[journal.Stop, struct{}](rememberedCancels, nil) // fails only on a bad size
	if s.sub, err = j.Conn().Subscribe(j.Names().Stop("*"), s.hear); err != nil {
		return nil, err
	}
	if s.deafUntil, err = j.LastPosition(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stops) close() { _ = s.sub.Unsubscribe() }

func (s *stops) hear(msg *nats.Msg) {
	stop, err := journal.ParseStop(msg.Subject, msg.Data)
	if err != nil || !stop.Deadline.IsZero() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard.Add(stop, struct{}{})
	if g := s.guarded[stop]; g != nil {
		g.cancel(stop.Failure())
	}
}

// guard returns a child of parent that ends, with the right failure as its cause, when the call is stopped.
func (s *stops) guard(ctx, parent context.Context, t worker.Trigger, request asked) (context.Context, func(), error) {
	key := journal.Stop{Session: t.Session(), CallID: request.CallID}
	call, cancel := context.WithCancelCause(parent)
	expire := func() {}
	if !request.Deadline.IsZero() {
		call, expire = context.WithDeadlineCause(call, request.Deadline, journal.Stop{Deadline: request.Deadline}.Failure())
	}
	g := &guarded{cancel}
	s.mu.Lock()
	s.guarded[key] = g
	// A deleted session's ids can come again, so what was heard is only a reason to ask.
	suspect := s.heard.Contains(key)
	s.mu.Unlock()
	release := func() {
		expire()
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.guarded[key] == g {
			delete(s.guarded, key)
		}
	}
	if suspect || t.Position <= s.deafUntil || t.Deliveries > 1 || t.Type() != events.TypeRequest {
		cancelled, err := control.Cancelled(ctx, s.j, key.Session, key.CallID, request.position)
		if err != nil {
			release()
			return nil, nil, err
		}
		if cancelled {
			cancel(key.Failure())
		}
	}
	return call, release, nil
}

// any reports whether a call is being attempted, or waits for its route to have room.
func (s *stops) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.guarded) > 0
}

// stopAll ends every attempt.
func (s *stops) stopAll(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.guarded {
		g.cancel(why)
	}
}
