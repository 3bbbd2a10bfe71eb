package stack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// delegated ends the id of a ticket whose refund is a sub-agent's.
const delegated = "-delegated"

// ticket is what a customer knows of a run.
type ticket struct {
	id        string
	cancelled bool
	outcome   bus.Outcome
}

// ticketLoad is a crowd that starts runs, and the people who decide their tool calls.
type ticketLoad struct {
	t               *testing.T
	agent, approver *bus.Client
	started         atomic.Int32

	mu       sync.Mutex
	tickets  []ticket
	approved map[string]time.Time // by key, from before the approval was sent
	resumed  int
}

// run starts runs until ctx ends, and returns when each has ended.
func (l *ticketLoad) run(ctx context.Context, seed uint64, customers int) {
	var running sync.WaitGroup
	defer running.Wait()
	for customer := range customers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(customer)))
			for i := 0; backoff.Sleep(ctx, time.Duration(random.IntN(400))*time.Millisecond) == nil; i++ {
				sent := ticket{id: fmt.Sprintf("c%d-t%d", customer, i), cancelled: random.IntN(20) == 0}
				if random.IntN(4) == 0 {
					sent.id += delegated
				}
				l.started.Add(1)
				l.file(sent, time.Duration(random.IntN(1000))*time.Millisecond)
			}
		})
	}
}

// file starts a ticket's run and waits for its end. It resumes one whose model call ran out of retries.
func (l *ticketLoad) file(sent ticket, cancelAfter time.Duration) {
	var deciding sync.WaitGroup
	defer deciding.Wait()
	ctx, cancel := context.WithTimeout(l.t.Context(), lostAfter)
	defer cancel()
	deciding.Go(func() { l.decide(ctx, must(l.approver.Session(sent.id, nil))) })
	req := bus.Prompt(sent.id)
	req.ID = sent.id
	for resumed := 0; ; resumed++ {
		run, err := must(l.agent.Session(sent.id, nil)).Start(ctx, "desk", req)
		if err == nil && sent.cancelled {
			time.Sleep(cancelAfter)
			err = run.Cancel(ctx)
		}
		if err == nil {
			sent.outcome, err = run.Wait(ctx)
		}
		if err != nil && sent.outcome.Failure == nil {
			l.t.Errorf("run %s did not end: %v", sent.id, err)
			return
		}
		if err == nil || sent.cancelled {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.tickets, l.resumed = append(l.tickets, sent), l.resumed+resumed
			return
		}
		sent.outcome = bus.Outcome{}
	}
}

// decide approves three in four of the session's waiting calls, until ctx ends.
func (l *ticketLoad) decide(ctx context.Context, session *bus.Session) {
	for backoff.Sleep(ctx, 400*time.Millisecond) == nil {
		pending, err := session.Pending(ctx)
		for _, call := range pending {
			if call.For != events.WaitApproval {
				continue
			}
			decide := session.Deny
			if call.Key[0]%4 != 0 {
				decide = session.Approve
				l.noteApproval(call.Key)
			}
			_, err = decide(ctx, bus.Decision{ToolCall: call.Key, By: "finance"})
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, bus.ErrNoToolCall) && !errors.Is(err, bus.ErrNoSession) {
			l.t.Errorf("deciding in %s: %v", session.ID(), err)
		}
	}
}

func (l *ticketLoad) noteApproval(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.approved[key].IsZero() {
		l.approved[key] = time.Now()
	}
}
