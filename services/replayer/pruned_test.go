package replayer_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/recorder"
)

// prune returns once that many sessions have left the stream.
func (s testBus) prune(sessions int) {
	s.t.Helper()
	for {
		_, err := s.client.Prune(s.ctx, 0)
		s.Must(err)
		pruned := 0
		for summary, err := range s.client.Sessions(s.ctx, bus.SessionFilter{}) {
			if s.Must(err); summary.Pruned {
				pruned++
			}
		}
		if pruned == sessions {
			return
		}
		s.Must(backoff.Sleep(s.ctx, 10*time.Millisecond))
	}
}

func TestPrunedSessionsReplayAndForkFromTheirFiles(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.Say("a1"), mock.Say("b1"), mock.Say("a2"), mock.Say("c1"), mock.Say("f1"))
	stopRecorder := s.Run(host.Pipeline{Recorder: recorder.Config{Dir: t.TempDir()}}, "recorder")
	a, b := s.named("a", nil), s.named("b", map[string]string{"team": "x"})
	for _, session := range []*bus.Session{a, b, a} {
		s.ask(session, bus.Prompt("q"))
		time.Sleep(2 * time.Millisecond) // files are merged by their times, which are in milliseconds
	}
	_, want := s.exported(a)
	s.prune(2)
	s.ask(s.named("c", nil), bus.Prompt("q"))

	if diff := cmp.Diff(want, s.replay("a", bus.ReplayOptions{}).file(t)); diff != "" {
		t.Errorf("(-before +replayed):\n%s", diff)
	}
	const message = ":assistant/message"
	if diff := cmp.Diff([]string{"a" + message, "b" + message, "a" + message, "c" + message}, s.replay("llmbus.*.outcome", bus.ReplayOptions{}).outline()); diff != "" {
		t.Errorf("all outcomes (-want +got):\n%s", diff)
	}
	if got := s.replay("llmbus.*.outcome", bus.ReplayOptions{Labels: map[string]string{"team": "x"}}).outline(); len(got) != 1 || got[0] != "b"+message {
		t.Errorf("by label: %v", got)
	}

	child, err := a.Fork(s.ctx, bus.ForkOptions{})
	s.Must(err)
	stopRecorder()
	if r, err := s.client.Replay(s.ctx, "llmbus.*.outcome", bus.ReplayOptions{}); err != nil || r.Events != 1 || !r.WithoutPruned {
		t.Errorf("with no recorder: %+v, %v", r, err)
	}
	s.wantText(child, "q", "f1")
	if history, err := child.History(s.ctx); err != nil || len(history) != 6 || history[3].Text() != "a2" {
		t.Errorf("the child's history = %+v, %v", history, err)
	}
}
