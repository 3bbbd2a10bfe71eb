// Package assembler ends each finished attempt: with the message that its
// chunks make, or with a request error. Any number of instances may run.
package assembler

import (
	"context"
	"strconv"
	"sync"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Run assembles until ctx ends. It calls ready, if not nil, once it is listening.
func Run(ctx context.Context, j *journal.Journal, ready func()) error {
	stop, err := control.Announce(j, control.Assembler, "", nil)
	if err != nil {
		return err
	}
	defer stop()
	return worker.Run(ctx, j, ready, worker.Work{
		Consumer: j.Names().Chunks(),
		Wants:    (&catchUps{j: j, loaded: map[string]bool{}}).wants,
		Handle: func(ctx context.Context, t worker.Trigger) error {
			_, err := t.Update(ctx, func(s *events.State) ([]events.Event, error) { return journal.Data(Decide(s)...), nil })
			return err
		},
	})
}

// maxLoaded bounds what is remembered of attempts whose ends went to other assemblers.
const maxLoaded = 100_000

// catchUps picks the runs to handle. Catching up with a session early lets its later runs be folded as they come.
type catchUps struct {
	j      *journal.Journal
	mu     sync.Mutex
	loaded map[string]bool // the sessions that were read for their running attempts
}

// wants leaves a session that was read and then evicted until its attempt ends, or every run would read it whole again.
func (c *catchUps) wants(r journal.Record, known bool) bool {
	if known && !r.EndsAttempt() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	session := r.Session()
	if r.EndsAttempt() {
		delete(c.loaded, session)
		return true
	}
	if c.loaded[session] {
		return c.j.Cached(session)
	}
	if len(c.loaded) >= maxLoaded {
		clear(c.loaded)
	}
	c.loaded[session] = true
	return true
}

// Decide returns the event that ends a finished attempt, and nothing in any other state.
func Decide(s *events.State) []events.Data {
	if s.Phase() != events.Finished {
		return nil
	}
	call, reply := s.Call, s.Call.Reply()
	end := call.End(reply)
	if failure := reply.Failure(); failure != nil {
		return []events.Data{&events.RequestError{AttemptEnd: end, Failure: *failure}}
	}
	return []events.Data{&events.Message{
		AttemptEnd: end, Finish: *reply.Finish, Response: reply.Response, SourceEventSeqs: call.ChunkSeqs(),
		CallCost: new(call.Spent.Add(end.Spent()).Bill()),
		Message: llm.Message{
			Role: llm.RoleAssistant, Content: reply.Content, ID: s.Header.ID + ":" + strconv.FormatInt(s.Next, 10),
			Source: llm.Source{Kind: "model", Provider: end.Route, Model: end.Model, ReplayState: reply.ReplayState},
		},
	}}
}
