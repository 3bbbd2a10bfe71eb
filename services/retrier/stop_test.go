package retrier_test

import (
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestCancelAndDeadlineInEveryState(t *testing.T) {
	t.Parallel()
	states := []struct {
		name     string
		services []string
		script   []mock.Step
		reached  bus.UpdateKind
		attempts int
	}{
		{"queued", []string{"retrier"}, nil, "", 0},
		{"streaming", nil, []mock.Step{mock.Stall.WithText("so far")}, bus.Streamed, 1},
		{"waiting", nil, []mock.Step{mock.RateLimit.WithRetryAfter(50 * time.Second)}, bus.Retrying, 1},
	}
	for _, state := range states {
		for _, code := range []llm.Code{llm.CodeAborted, llm.CodeDeadline} {
			t.Run(state.name+"/"+string(code), func(t *testing.T) {
				t.Parallel()
				w := rig.Idle(t, "", state.script...)
				w.Start(state.services...)
				req := rig.Queued("hi")
				if code == llm.CodeDeadline {
					req.Deadline = time.Now().Add(2500 * time.Millisecond)
				}
				call := rig.Send(t, w.Bus.NewSession(nil), req)
				if state.reached != "" {
					rig.Until(t, call, state.reached)
				}
				if code == llm.CodeAborted {
					w.Must(call.Cancel(rig.Context(t)))
				}
				rig.WantFailure(t, call, code, state.attempts)
				if state.name == "streaming" {
					if r, err := w.Provider.WaitEnded(rig.Context(t), 1); err != nil || r.Ending != mock.ClientHungUp {
						t.Errorf("the provider's request ended as %q, %v", r.Ending, err)
					}
				}
				if history, err := call.Session().History(rig.Context(t)); err != nil || len(history) != 0 {
					t.Errorf("history = %v, %v, want none", history, err)
				}
			})
		}
	}
}

func TestAStoredSuccessBeatsACancel(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.Say("done"))
	w.Start("retrier", "caller")
	call := rig.Send(t, w.Bus.NewSession(nil), rig.Queued("hi"))
	for u, err := range call.Updates(rig.Context(t)) {
		w.Must(err)
		if n := len(u.Chunks); n > 0 && u.Chunks[n-1].Reason != nil {
			break
		}
	}
	w.Must(call.Cancel(rig.Context(t)))
	w.Start("assembler")
	rig.WantText(t, call, "done", 1)
}

func TestCancelEndsAnAttemptWhoseCallerIsGone(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	w.Start("retrier", "assembler")
	call := rig.Send(t, w.Bus.NewSession(nil), rig.Queued("hi"))
	w.OpenAttempt(call)
	w.Must(call.Cancel(rig.Context(t)))
	rig.WantFailure(t, call, llm.CodeAborted, 1)
}
