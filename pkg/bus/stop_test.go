package bus_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func send(t *testing.T, s *bus.Session, req bus.Request) *bus.Call {
	t.Helper()
	call, err := s.Send(rig.Context(t), req)
	if err != nil {
		t.Fatal(err)
	}
	return call
}

func queued(prompt string) bus.Request {
	req := bus.Prompt(prompt)
	req.Queue = true
	return req
}

// until follows a call up to the first update of a kind.
func until(t *testing.T, call *bus.Call, kind bus.UpdateKind) bus.Update {
	t.Helper()
	for u, err := range call.Updates(rig.Context(t)) {
		if u.Kind == kind {
			return u
		}
		if err != nil {
			t.Fatalf("before %s: %v", kind, err)
		}
	}
	t.Fatalf("the call ended before %s", kind)
	return bus.Update{}
}

func wantFailure(t *testing.T, call *bus.Call, code llm.Code, attempts int) bus.Outcome {
	t.Helper()
	outcome, err := call.Wait(rig.Context(t))
	if failure, ok := errors.AsType[*llm.Failure](err); !ok || failure.Code != code || outcome.Attempts != attempts {
		t.Fatalf("the call ended in %v after %d attempts, want %s after %d", err, outcome.Attempts, code, attempts)
	}
	logOf(t, call.Session())
	return outcome
}

func wantText(t *testing.T, call *bus.Call, text string, attempts int) bus.Outcome {
	t.Helper()
	outcome, err := call.Wait(rig.Context(t))
	if err != nil || outcome.Text() != text || outcome.Attempts != attempts {
		t.Fatalf("the call ended in %.80q, %v after %d attempts, want %.80q after %d", outcome.Text(), err, outcome.Attempts, text, attempts)
	}
	return outcome
}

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
				w := idle(t, "", state.script...)
				w.start(state.services...)
				req := queued("hi")
				if code == llm.CodeDeadline {
					req.Deadline = time.Now().Add(2500 * time.Millisecond)
				}
				call := send(t, w.client.NewSession(nil), req)
				if state.reached != "" {
					until(t, call, state.reached)
				}
				if code == llm.CodeAborted {
					w.Must(call.Cancel(rig.Context(t)))
				}
				wantFailure(t, call, code, state.attempts)
				if state.name == "streaming" {
					if r, err := w.provider.WaitEnded(rig.Context(t), 1); err != nil || r.Ending != mock.ClientHungUp {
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

func TestACallCancelledWhileNothingRanCostsNoRequest(t *testing.T) {
	t.Parallel()
	w := idle(t, "", mock.Say("second"))
	cancelled := send(t, w.client.NewSession(nil), queued("first"))
	w.Must(cancelled.Cancel(rig.Context(t)))
	w.start("caller", "assembler")
	wantText(t, send(t, w.client.NewSession(nil), queued("second")), "second", 1)
	w.start("retrier")
	wantFailure(t, cancelled, llm.CodeAborted, 0)
}

func TestAStoredSuccessBeatsACancel(t *testing.T) {
	t.Parallel()
	w := idle(t, "", mock.Say("done"))
	w.start("retrier", "caller")
	call := send(t, w.client.NewSession(nil), queued("hi"))
	for u, err := range call.Updates(rig.Context(t)) {
		w.Must(err)
		if n := len(u.Chunks); n > 0 && u.Chunks[n-1].Reason != nil {
			break
		}
	}
	w.Must(call.Cancel(rig.Context(t)))
	w.start("assembler")
	wantText(t, call, "done", 1)
}

// openAttempt stores an attempt as a caller would that died straight after.
func openAttempt(t *testing.T, w *world, call *bus.Call) {
	t.Helper()
	_, err := w.Journal().Update(rig.Context(t), call.Session().ID(), func(s *events.State) ([]events.Event, error) {
		attempt := w.pipeline.Caller.Routes.Plan(s).Attempt
		attempt.Owner = "gone/token"
		return journal.Data(&attempt), nil
	})
	w.Must(err)
}

func TestCancelEndsAnAttemptWhoseCallerIsGone(t *testing.T) {
	t.Parallel()
	w := idle(t, "")
	w.start("retrier", "assembler")
	call := send(t, w.client.NewSession(nil), queued("hi"))
	openAttempt(t, w, call)
	w.Must(call.Cancel(rig.Context(t)))
	wantFailure(t, call, llm.CodeAborted, 1)
}

func TestAskCancelsItsCallWithItsContext(t *testing.T) {
	t.Parallel()
	w := running(t, "", mock.Stall.WithText("so far"))
	ctx, cancel := context.WithCancel(rig.Context(t))
	defer cancel()
	session, req := w.client.NewSession(nil), bus.Prompt("hi")
	req.ID = "c1"
	_, err := session.Stream(ctx, req, func(u bus.Update) {
		if u.Kind == bus.Streamed {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) || bus.FailureOf(err).Code != llm.CodeAborted {
		t.Errorf("err = %v", err)
	}
	call, err := session.Join(rig.Context(t), "c1")
	w.Must(err)
	wantFailure(t, call, llm.CodeAborted, 1)
}
