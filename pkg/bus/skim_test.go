package bus_test

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/recorder"
)

// skimmable is a session whose one attempt is still streaming.
type skimmable struct {
	*rig.Rig
	j       *journal.Journal
	session *bus.Session
}

func newSkimmable(t testing.TB) skimmable {
	r := rig.New(t, journal.Storage{InMemory: true})
	j := r.Journal()
	s := skimmable{r, j, bus.On(j).NewSession(nil)}
	req := bus.Prompt("hi")
	req.Queue = true
	_, err := s.session.Send(t.Context(), req)
	r.Must(err)
	_, err = j.Update(t.Context(), s.session.ID(), func(state *events.State) ([]events.Event, error) {
		return journal.Data(&events.Attempt{AttemptRef: events.AttemptRef{CallRef: state.Call.Request.CallRef, Attempt: 1}}), nil
	})
	r.Must(err)
	return s
}

// stream appends runs, and returns the position of the last.
func (s skimmable) stream(t testing.TB, runs, chunksEach int) uint64 {
	stored, err := s.j.Update(t.Context(), s.session.ID(), func(state *events.State) (all []events.Event, _ error) {
		for range runs {
			all = append(all, events.Event{Data: state.Call.NewRun(slices.Repeat([]llm.Chunk{{Type: llm.ChunkTextDelta, Text: "a"}}, chunksEach)...)})
		}
		return all, nil
	})
	s.Must(err)
	return stored[len(stored)-1].Position
}

func (s skimmable) record(dir string) (stop func()) {
	return s.Run(host.Pipeline{Recorder: recorder.Config{Dir: dir}}, "recorder")
}

func TestSkimGivesTheSameLogFromAFileAsFromTheStream(t *testing.T) {
	s := newSkimmable(t)
	check := func(when string, last uint64, wantPositions ...int) {
		t.Helper()
		stored, err := rig.Lines(t.Context(), s.session)
		var exported bytes.Buffer
		if s.Must(errors.Join(err, s.session.Export(t.Context(), &exported))); !bytes.Equal(exported.Bytes(), stored) {
			t.Errorf("%s: exported %d bytes of %d", when, exported.Len(), len(stored))
		}
		var lines []byte
		var positions []uint64
		for e, err := range s.session.Skim(t.Context()) {
			s.Must(err)
			if lines, _ = events.AppendLines(lines, e); e.Position != 0 {
				positions = append(positions, e.Position)
			}
		}
		if !bytes.Equal(lines, stored) || !slices.Contains(wantPositions, len(positions)) || slices.Max(positions) != last {
			t.Errorf("%s: %d bytes of %d, with the positions %v; want %v of them, up to %d", when, len(lines), len(stored), positions, wantPositions, last)
		}
	}
	last := s.stream(t, 10, 300)
	check("with no recorder", last, 14)
	dir := t.TempDir()
	stop := s.record(dir)
	for _, err := range bus.On(s.j).Sessions(t.Context(), bus.SessionFilter{}) { // waits for the recorder
		s.Must(err)
	}
	check("with a recorder", last, 1)
	last = s.stream(t, 3, 5)
	check("straight after more chunks", last, 1, 17) // a busy machine's recorder may not catch up in time

	path := recorder.Path(dir, s.Namespace, s.session.ID())
	file, err := os.ReadFile(path)
	s.Must(errors.Join(err, os.WriteFile(path, bytes.Replace(file, []byte(`"hi"`), []byte(`"ho"`), 1), 0o600)))
	check("with a file that was edited", last, 17)

	stop()
	s.Must(errors.Join(os.WriteFile(path, file, 0o600), s.j.Purge(t.Context(), s.j.Names().Subject(s.session.ID(), events.KindAny), last+1)))
	s.record(dir)
	if err := s.session.Export(t.Context(), new(bytes.Buffer)); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("export of a session that was deleted behind the recorder's back: %v", err)
	}
}

// A slow stream stores each chunk by itself.
func BenchmarkReadLoneChunks(b *testing.B) {
	s := newSkimmable(b)
	s.record(b.TempDir())
	for range 40 {
		s.stream(b, 500, 1)
	}
	b.Run("Events", func(b *testing.B) {
		for b.Loop() {
			for _, err := range s.session.Events(b.Context()) {
				s.Must(err)
			}
		}
	})
	b.Run("Skim", func(b *testing.B) {
		for b.Loop() {
			for _, err := range s.session.Skim(b.Context()) {
				s.Must(err)
			}
		}
	})
}
