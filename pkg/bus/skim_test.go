package bus_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
	"github.com/llmbus/llmbus/pkg/llm"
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

func (s skimmable) record(t testing.TB) (stop func()) {
	var p host.Pipeline
	p.Recorder.Dir = t.TempDir()
	return s.Run(p, "recorder")
}

func TestSkimGivesTheSameLogFromAFileAsFromTheStream(t *testing.T) {
	s := newSkimmable(t)
	check := func(when string, last uint64, wantFromStream int) {
		t.Helper()
		var exported bytes.Buffer
		s.Must(s.session.Export(t.Context(), &exported))
		var lines []byte
		var positions []uint64
		for e, err := range s.session.Skim(t.Context()) {
			s.Must(err)
			if lines, _ = events.AppendLines(lines, e); e.Position != 0 {
				positions = append(positions, e.Position)
			}
		}
		if !bytes.Equal(lines, exported.Bytes()) || len(positions) != wantFromStream || slices.Max(positions) != last {
			t.Errorf("%s: %d bytes of %d, from the stream at %v; want %d events from it, up to %d", when, len(lines), exported.Len(), positions, wantFromStream, last)
		}
	}
	last := s.stream(t, 10, 300)
	check("with no recorder", last, 14)
	stop := s.record(t)
	for _, err := range bus.On(s.j).Sessions(t.Context(), bus.SessionFilter{}) { // waits for the recorder
		s.Must(err)
	}
	check("with a recorder", last, 1)

	var file bytes.Buffer
	s.Must(s.session.Export(t.Context(), &file))
	stop()
	stop, err := journal.ReadArchive.Answer(s.j, "behind", func(respond func()) { respond() }, func(q journal.ReadRequest) (journal.ReadReply, error) {
		return journal.ReadReply{Archive: "behind", Size: int64(file.Len()), Data: file.Bytes()[q.Offset:]}, nil
	})
	s.Must(err)
	defer stop()
	check("with a recorder that is behind", s.stream(t, 3, 5), 3)
}

// A slow stream stores each chunk by itself.
func BenchmarkReadLoneChunks(b *testing.B) {
	s := newSkimmable(b)
	s.record(b)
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
