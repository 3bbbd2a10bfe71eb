package replayer_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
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

// slowlyStreamed stores a failed call whose every chunk is a message, and waits for the recorder.
func slowlyStreamed(tb testing.TB, chunks int) *rig.Store {
	w := rig.Unserved(tb, topology.Storage{InMemory: true})
	w.Record()
	request := bus.Prompt("hi")
	request.Queue = true
	_, err := w.Session("s").Send(w.Ctx, request)
	w.Must(err)
	update := func(times int, next func(*events.Call) events.Data) {
		_, err := rig.JournalOf(w.Bus).Update(w.Ctx, "s", func(s *events.State) ([]events.Event, error) {
			return journal.Data(slices.Repeat([]events.Data{next(s.Call)}, times)...), nil
		})
		w.Must(err)
	}
	update(1, func(c *events.Call) events.Data {
		return &events.Attempt{AttemptRef: events.AttemptRef{CallRef: c.Request.CallRef, Attempt: 1}}
	})
	for range chunks / 500 {
		update(500, func(c *events.Call) events.Data { return c.NewRun(llm.Chunk{Type: llm.ChunkTextDelta, Text: "word "}) })
	}
	failure := llm.Failf(llm.CodeServer, "no")
	update(1, func(c *events.Call) events.Data { return c.NewRun(llm.FailedChunk(failure)) })
	update(1, func(c *events.Call) events.Data {
		return &events.RequestError{AttemptEnd: c.End(c.Reply()), Failure: *failure}
	})
	w.List(bus.SessionFilter{})
	return w
}

func TestALongSessionIsReplayedFromItsFile(t *testing.T) {
	w := slowlyStreamed(t, 2500)
	s := testBus{Rig: w.Rig, t: t, ctx: w.Ctx, client: w.Bus}
	replayed := s.replay("s", bus.ReplayOptions{})
	if diff := cmp.Diff(string(w.Export("s")), replayed.file(t)); diff != "" || len(replayed.outline()) > 20 {
		t.Errorf("%d messages (-stored +replayed):\n%.2000s", len(replayed.outline()), diff)
	}
}

func BenchmarkReplayLoneChunks(b *testing.B) {
	const chunks = 20_000
	w := slowlyStreamed(b, chunks)
	for b.Loop() {
		_, err := w.Bus.Replay(w.Ctx, "s", bus.ReplayOptions{})
		w.Must(err)
	}
	b.ReportMetric(float64(chunks*b.N)/b.Elapsed().Seconds(), "chunks/s")
}
