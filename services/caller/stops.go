package caller

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/worker"
)

// rememberedCancels covers the cancels that arrive before their calls do.
const rememberedCancels = 4096

// errStopped leaves a cancelled or overdue call that has no attempt running to the retrier.
const errStopped = worker.Later(time.Second)

// stops closes the provider request of an attempt on a cancel or at its deadline. If it misses one, the retrier fences the attempt.
type stops struct {
	j   *journal.Journal
	sub *nats.Subscription
	// subscribedAt is the stream's position when the subscription began. It has missed any cancel up to there.
	subscribedAt uint64

	mu      sync.Mutex
	running map[callKey]*context.CancelCauseFunc
	cancels *simplelru.LRU[callKey, struct{}] // those received lately
}

type callKey struct{ session, callID string }

func listenForStops(ctx context.Context, j *journal.Journal) (s *stops, err error) {
	s = &stops{j: j, running: map[callKey]*context.CancelCauseFunc{}}
	s.cancels, _ = simplelru.NewLRU[callKey, struct{}](rememberedCancels, nil) // fails only on a bad size
	if s.sub, err = j.Conn().Subscribe(j.Names().Stop("*"), s.receive); err != nil {
		return nil, err
	}
	if s.subscribedAt, err = j.LastPosition(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stops) close() { _ = s.sub.Unsubscribe() }

func (s *stops) receive(msg *nats.Msg) {
	stop, err := journal.ParseStop(msg.Subject, msg.Data)
	if err != nil || !stop.Deadline.IsZero() {
		return
	}
	key := callKey{stop.Session, stop.CallID}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancels.Add(key, struct{}{})
	if cancel := s.running[key]; cancel != nil {
		(*cancel)(stop.Failure())
	}
}

// watch returns a child of parent that ends, with the right failure as its cause, when the call is stopped.
func (s *stops) watch(ctx, parent context.Context, job *job) (call context.Context, release func(), err error) {
	call, cancel := context.WithCancelCause(parent)
	expire := func() {}
	if !job.deadline.IsZero() {
		call, expire = context.WithDeadlineCause(call, job.deadline, journal.Stop{Deadline: job.deadline}.Failure())
	}
	s.mu.Lock()
	s.running[job.callKey] = &cancel
	// A deleted session's ids can come again, so a cancel with these ids is only a reason to read the stream.
	received := s.cancels.Contains(job.callKey)
	s.mu.Unlock()
	release = func() {
		expire()
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.running[job.callKey] == &cancel {
			delete(s.running, job.callKey)
		}
	}
	if received || job.trigger.Position <= s.subscribedAt || job.deliveries > 1 || job.trigger.Position != job.requestPosition {
		stop, err := control.LastStop(ctx, s.j, job.session, job.callID, job.requestPosition)
		if err != nil {
			release()
			return nil, nil, err
		}
		if stop != nil && stop.Deadline.IsZero() {
			cancel(stop.Failure())
		}
	}
	return call, release, nil
}

// restoreDeadline stores the stop message of a call's deadline if the stream lacks it.
// It was written in one batch with the request, but a power cut can keep the request alone.
func (s *stops) restoreDeadline(ctx context.Context, job *job) error {
	if job.deadline.IsZero() {
		return nil
	}
	stop, err := control.LastStop(ctx, s.j, job.session, job.callID, job.requestPosition)
	if err != nil || stop != nil {
		return err
	}
	return s.j.RequestStop(ctx, journal.Stop{Session: job.session, CallID: job.callID, Deadline: job.deadline})
}

// any reports whether a call is being attempted, or waits to be admitted.
func (s *stops) any() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.running) > 0
}

// stopAll ends every attempt.
func (s *stops) stopAll(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cancel := range s.running {
		(*cancel)(why)
	}
}
