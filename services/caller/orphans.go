package caller

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
)

const (
	// freshRequest is how long a request is itself the proof that its gateway is running.
	freshRequest = 100 * time.Millisecond
	// gatewayPoll is how often a gateway is asked, however many calls of it are here.
	gatewayPoll = time.Second
)

// orphans cancels the calls of a gateway that is gone, since nobody can receive their replies.
type orphans struct {
	j       *journal.Journal
	ctx     context.Context
	cancel  func()
	probes  singleflight.Group // by gateway
	polling sync.WaitGroup

	mu   sync.Mutex
	jobs map[string]map[*job]struct{} // by gateway, while it is being polled
}

func watchGateways(ctx context.Context, j *journal.Journal) *orphans {
	o := &orphans{j: j, jobs: map[string]map[*job]struct{}{}}
	o.ctx, o.cancel = context.WithCancel(ctx)
	return o
}

func (o *orphans) close() {
	o.cancel()
	o.polling.Wait()
}

// watch cancels a call if its gateway goes before release is called.
func (o *orphans) watch(j *job) (release func()) {
	if j.gateway == "" {
		return func() {}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.jobs[j.gateway] == nil {
		o.jobs[j.gateway] = map[*job]struct{}{}
		o.polling.Go(func() { o.poll(j.gateway) })
	}
	o.jobs[j.gateway][j] = struct{}{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.jobs[j.gateway], j)
	}
}

// poll returns once the gateway has no calls here.
func (o *orphans) poll(gateway string) {
	for backoff.Sleep(o.ctx, gatewayPoll) == nil {
		gone := (<-o.probe(gateway)).Val.(bool)
		o.mu.Lock()
		jobs := o.jobs[gateway]
		if len(jobs) == 0 {
			delete(o.jobs, gateway)
			o.mu.Unlock()
			return
		}
		if gone {
			for j := range jobs {
				o.polling.Go(func() { _ = o.abort(j) }) // if this fails, the next poll finds the call again
			}
		}
		o.mu.Unlock()
	}
}

// probe gives whether a gateway is gone. All who ask meanwhile share the answer.
func (o *orphans) probe(gateway string) <-chan singleflight.Result {
	return o.probes.DoChan(gateway, func() (any, error) { return control.Gone(o.ctx, o.j, gateway) })
}

// confirm returns nil once a call's gateway is known to be running. If that is gone, it cancels the call.
func (o *orphans) confirm(ctx context.Context, j *job) error {
	if j.gateway == "" || time.Since(j.requestedAt).Abs() < freshRequest {
		return nil
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case gone := <-o.probe(j.gateway):
		if !gone.Val.(bool) {
			return gone.Err
		}
	}
	if err := o.abort(j); err != nil {
		return err
	}
	return errStopped
}

func (o *orphans) abort(j *job) error {
	return o.j.RequestStop(o.ctx, journal.Stop{Session: j.session, CallID: j.callID, Orphaned: true})
}
