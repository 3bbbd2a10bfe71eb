package replayer_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
)

const corpus = "../../../shared/corpus/sessions"

func TestHarnessLogsReplayToTheOutcomesTheyRecorded(t *testing.T) {
	folders, err := os.ReadDir(corpus)
	if err != nil {
		t.Skipf("no corpus: %v", err)
	}
	failures := map[string]llm.Code{"cancel": llm.CodeAborted, "error-finish": llm.CodeAuth}
	for _, folder := range folders {
		if folder.Name() == "edited-after-recording" {
			continue // its messages are not what its chunks make
		}
		t.Run(folder.Name(), func(t *testing.T) {
			dir := filepath.Join(corpus, folder.Name())
			s := playing(t, dir, "")
			children, _ := filepath.Glob(filepath.Join(dir, "session.?.jsonl"))
			for _, path := range append([]string{filepath.Join(dir, "session.jsonl")}, children...) {
				want, session := storyOf(t, events.ReadPath(path)), s.client.NewSession(nil)
				for range len(want.Messages) {
					s.ask(session, bus.Prompt("go on"))
				}
				code, fails := failures[folder.Name()]
				if fails {
					if got := s.ask(session, bus.Prompt("go on")); got.Failure == nil || got.Failure.Code != code || got.Attempts != 1 {
						t.Errorf("outcome = %+v, want %s at once", got, code)
					}
				}
				got := storyOf(t, session.Events(s.ctx))
				if code == llm.CodeAborted {
					got.Chunks = got.Chunks[:len(got.Chunks)-1] // the Harness writes no finish for a cancel
				}
				want.Attempts, want.Failed = got.Attempts, got.Failed // nor any of these
				if diff := cmp.Diff(want, got); diff != "" || len(got.Chunks) == 0 {
					t.Errorf("%s (-recorded +replayed):\n%s", path, diff)
				}
				s.wantMismatch(session, bus.Prompt("one more"), "spent")
			}
			s.wantMismatch(s.client.NewSession(nil), bus.Prompt("one more"), "spent")
			recording, err := replayer.Load(dir, replayer.Matching{})
			s.Must(err)
			if unspent, err := recording.Unspent(s.ctx, rig.JournalOf(s.client), "recorded"); err != nil || len(unspent) > 0 {
				t.Errorf("unspent = %v, %v", unspent, err)
			}
		})
	}
}
