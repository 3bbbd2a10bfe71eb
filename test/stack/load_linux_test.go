package stack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/pkg/bus"
)

const (
	agents          = 32
	callsPerSession = 8
	// lostAfter is how long a call may take before it counts as lost.
	lostAfter = 3 * time.Minute
	answer    = "Every word of this answer has to arrive once and in order, whichever process dies while it is on its way."
)

// sentCall is what an agent knows of a call that was accepted.
type sentCall struct {
	session, id string
	outcome     bus.Outcome // without a CallID if none came
	stopped     bool        // the agent cancelled it or gave it a deadline
}

// load is a crowd of agents that make calls.
type load struct {
	t *testing.T

	mu       sync.Mutex
	accepted []sentCall
	// interruptions counts the errors that agents got in the place of an answer, and then tried again after.
	interruptions int
}

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.accepted)
}

// run makes calls until ctx ends, and returns when each has ended.
func (l *load) run(ctx context.Context, seed uint64, clients ...*bus.Client) {
	var running sync.WaitGroup
	defer running.Wait()
	for agent := range agents {
		running.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(agent)))
			for i := 0; backoff.Sleep(ctx, time.Duration(random.IntN(400))*time.Millisecond) == nil; i++ {
				// A session moves between clients, so that each must catch up with the other's writes.
				session := must(clients[random.IntN(len(clients))].Session(fmt.Sprintf("a%d-s%d", agent, i/callsPerSession), nil))
				l.call(session, fmt.Sprintf("a%d-c%d", agent, i), random)
			}
		})
	}
}

func (l *load) call(session *bus.Session, id string, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(l.t.Context(), lostAfter)
	defer cancel()
	roll, soon := random.IntN(200), time.Duration(random.IntN(300))*time.Millisecond
	large, overdue, cancelled := roll == 0, roll >= 190, roll >= 180 && roll < 190
	req := bus.Prompt(id)
	if large {
		req = bus.Prompt(strings.Repeat("a prompt too large for one message ", 35_000))
	}
	if overdue {
		req.Deadline = time.Now().Add(soon)
	}
	// The mock reports each request's model, which ties it to its call.
	req.ID, req.Model = id, id

	var call *bus.Call
	if !l.insist(ctx, "send "+id, func() (err error) {
		call, err = session.Send(ctx, req)
		return err
	}) {
		return
	}
	if cancelled {
		time.Sleep(soon)
		l.insist(ctx, "cancel "+id, func() error { return call.Cancel(ctx) })
	}
	sent := sentCall{session: session.ID(), id: id, stopped: cancelled || overdue}
	l.insist(ctx, "follow "+id, func() error {
		var shown string
		for u, err := range call.Updates(ctx) {
			if u.Kind == bus.Streamed {
				shown = u.SoFar
			}
			if u.Outcome != nil {
				if sent.outcome = *u.Outcome; u.Outcome.Message != nil && (shown != answer || u.Outcome.Text() != answer) {
					l.t.Errorf("call %s streamed %q and answered %q", id, shown, u.Outcome.Text())
				}
				return nil
			}
			if err != nil {
				return err
			}
		}
		return errors.New("the updates ended without an outcome")
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted = append(l.accepted, sent)
}

// insist tries again while a service is away. A client has to ride out everything else by itself.
func (l *load) insist(ctx context.Context, what string, try func() error) bool {
	for {
		err := try()
		if err == nil {
			return true
		}
		if !errors.Is(err, bus.ErrNotRunning) || ctx.Err() != nil {
			l.t.Errorf("%s %s: %v", time.Now().UTC().Format(time.TimeOnly), what, err)
		}
		if backoff.Sleep(ctx, 500*time.Millisecond) != nil {
			return false
		}
		l.mu.Lock()
		l.interruptions++
		l.mu.Unlock()
	}
}
