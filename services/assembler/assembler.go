// Package assembler ends each finished attempt: with the message that its
// chunks make, or with a request error. Any number of instances may run.
package assembler

import (
	"context"
	"strconv"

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
		// Catching up with an unknown session now lets its later runs be folded as they come.
		Wants: func(r journal.Record, known bool) bool { return r.EndsAttempt() || !known },
		Handle: func(ctx context.Context, t worker.Trigger) error {
			_, err := t.Update(ctx, func(s *events.State) ([]events.Event, error) { return journal.Data(Decide(s)...), nil })
			return err
		},
	})
}

// Decide returns the event that ends a finished attempt, and nothing in any other state.
func Decide(s *events.State) []events.Data {
	if s.Phase() != events.Finished {
		return nil
	}
	call, reply := s.Call, s.Call.Reply()
	end := events.AttemptEnd{
		AttemptRef: call.Attempt.AttemptRef, Labels: call.Labels, Usage: reply.Usage, Replayed: call.Attempt.Replayed, Timing: call.Timing,
	}
	if failure := reply.Failure(); failure != nil {
		return []events.Data{&events.RequestError{AttemptEnd: end, Failure: *failure}}
	}
	return []events.Data{&events.Message{
		AttemptEnd: end, Finish: *reply.Finish, Response: reply.Response, SourceEventSeqs: call.ChunkSeqs(),
		Message: llm.Message{
			Role: llm.RoleAssistant, Content: reply.Content, ID: s.Header.ID + ":" + strconv.FormatInt(s.Next, 10),
			Source: llm.Source{Kind: "model", Provider: end.Route, Model: end.Model, ReplayState: reply.ReplayState},
		},
	}}
}
