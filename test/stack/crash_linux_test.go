package stack

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

// handOverLimit is how soon a call carries on after its caller is lost.
const handOverLimit = 15 * time.Second

// small is one server and one of each service that a call needs. The mock's first answer is slow, with that pause before each word.
func small(t *testing.T, pace string, callerFlags ...string) *stack {
	t.Parallel()
	return up(t, layout{
		single: true, copies: map[string]int{"caller": 1, "assembler": 1, "retrier": 1},
		shell: map[string]string{"MOCK_SEQUENCE": "slow_success,success"},
		flags: map[string][]string{"mock": {"--text", answer, "--pace", pace}, "caller": callerFlags},
	})
}

// interrupted makes a call, and does something once part of its answer has been seen.
// It returns why attempts were abandoned, and how long after that something the last attempt began.
func (s *stack) interrupted(do func()) (failures []*llm.Failure, resumed time.Duration) {
	var (
		at    time.Time
		shown string
	)
	outcome, err := s.client("agent").NewSession(nil).Stream(rig.Context(s.t), bus.Prompt("hello"), func(u bus.Update) {
		switch {
		case u.Kind == bus.Started && !at.IsZero():
			resumed = time.Since(at)
		case u.Kind == bus.Streamed:
			if shown = u.SoFar; at.IsZero() && shown != "" {
				at = time.Now()
				do()
			}
		case u.Kind == bus.Abandoned:
			failures = append(failures, u.Failure)
		}
	})
	if err != nil || outcome.Text() != answer || shown != answer {
		s.t.Fatalf("streamed %q; outcome %+v, %v", shown, outcome, err)
	}
	if requests := len(s.providerRequests()); requests != outcome.Attempts {
		s.t.Errorf("%d provider requests for %d attempts", requests, outcome.Attempts)
	}
	return failures, resumed
}

func TestACallCarriesOnWhenItsCallerIsLost(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			s := small(t, "2s")
			failures, resumed := s.interrupted(func() {
				s.running["caller"][0].signal(signal)
				s.launch("caller", "caller-2")
			})
			if len(failures) != 1 || failures[0].Code != llm.CodeTransport || resumed > handOverLimit {
				t.Errorf("the last attempt began after %s, and those before it failed with %v", resumed, failures)
			}
			t.Logf("the call carried on after %s", resumed.Round(100*time.Millisecond))
		})
	}
}

func TestSIGTERMLetsARunningAttemptFinish(t *testing.T) {
	s := small(t, "100ms")
	if failures, _ := s.interrupted(func() { s.running["caller"][0].terminate(time.Minute) }); len(failures) != 0 {
		t.Errorf("the attempt was cut short: %v", failures)
	}
}

func TestSIGTERMWaitsNoLongerThanTheDrain(t *testing.T) {
	s := small(t, "3s", "--drain", "1s") // the whole answer would take a minute
	failures, _ := s.interrupted(func() {
		s.launch("caller", "caller-2")
		s.running["caller"][0].terminate(handOverLimit)
	})
	if len(failures) != 1 || !strings.Contains(failures[0].Message, "shut down") {
		t.Errorf("failures = %v, want the caller's own word that it shut down", failures)
	}
}

func TestAClientRidesOutAServerRestart(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]fault{"killed": kill, "terminated": restart} {
		t.Run(name, func(t *testing.T) {
			s := small(t, "200ms")
			if failures, _ := s.interrupted(func() { f(&nemesis{stack: s}, s.running[nodes[0]]...) }); len(failures) != 0 {
				t.Errorf("the restart cost a second provider request: %v", failures)
			}
		})
	}
}
