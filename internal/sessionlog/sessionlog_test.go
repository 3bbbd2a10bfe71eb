package sessionlog_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/recorder"
)

// streaming is a session whose one attempt is still streaming.
type streaming struct {
	*rig.Rig
	j       *journal.Journal
	session *bus.Session
}

func newStreaming(t testing.TB) streaming {
	r := rig.New(t, topology.Storage{InMemory: true})
	j := r.Journal()
	s := streaming{r, j, bus.On(j).NewSession(nil)}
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
func (s streaming) stream(t testing.TB, runs, chunksEach int) uint64 {
	stored, err := s.j.Update(t.Context(), s.session.ID(), func(state *events.State) (all []events.Event, _ error) {
		for range runs {
			all = append(all, events.Event{Data: state.Call.NewRun(slices.Repeat([]llm.Chunk{{Type: llm.ChunkTextDelta, Text: "a"}}, chunksEach)...)})
		}
		return all, nil
	})
	s.Must(err)
	return stored[len(stored)-1].Position
}

// finish ends the call, and returns the position of its message.
func (s streaming) finish(t testing.TB) uint64 {
	var last uint64
	for _, next := range []func(*events.Call) events.Data{
		func(c *events.Call) events.Data {
			return c.NewRun(llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}})
		},
		func(c *events.Call) events.Data {
			reply := c.Reply()
			return &events.Message{AttemptEnd: c.End(reply), Message: llm.Message{Role: llm.RoleAssistant, Content: reply.Content}, Finish: *reply.Finish, SourceEventSeqs: c.ChunkSeqs()}
		},
	} {
		stored, err := s.j.Update(t.Context(), s.session.ID(), func(state *events.State) ([]events.Event, error) { return journal.Data(next(state.Call)), nil })
		s.Must(err)
		last = stored[0].Position
	}
	return last
}

func (s streaming) record(dir string) (stop func()) {
	return s.Run(host.Pipeline{Recorder: recorder.Config{Dir: dir}}, "recorder")
}

func TestTheLogIsTheSameFromAFileAsFromTheStream(t *testing.T) {
	s := newStreaming(t)
	check := func(when string, last uint64, wantFromStream ...int) {
		t.Helper()
		stored, err := rig.Lines(t.Context(), s.j, s.session.ID())
		var exported bytes.Buffer
		if s.Must(errors.Join(err, s.session.Export(t.Context(), &exported))); !bytes.Equal(exported.Bytes(), stored) {
			t.Errorf("%s: exported %d bytes of %d", when, exported.Len(), len(stored))
		}
		var lines []byte
		log, err := sessionlog.Open(t.Context(), s.j, s.session.ID())
		s.Must(err)
		fromStream := 0
		for e, err := range log.Events(t.Context()) {
			s.Must(err)
			lines, _ = events.AppendLines(lines, e)
			if e.Position != 0 {
				fromStream++
			}
		}
		if !bytes.Equal(lines, stored) || !slices.Contains(wantFromStream, fromStream) || log.Last != last {
			t.Errorf("%s: %d bytes of %d, %d events from the stream, up to %d; want %v, up to %d", when, len(lines), len(stored), fromStream, log.Last, wantFromStream, last)
		}
	}
	last := s.stream(t, 10, 300)
	check("with no recorder", last, 14)
	dir := t.TempDir()
	stop := s.record(dir)
	for _, err := range bus.On(s.j).Sessions(t.Context(), bus.SessionFilter{}) { // waits for the recorder
		s.Must(err)
	}
	check("with a recorder, while the attempt runs", last, 10)
	last = s.finish(t)
	check("straight after its end", last, 0, 12) // a busy machine's recorder may not catch up in time
	for _, err := range bus.On(s.j).Sessions(t.Context(), bus.SessionFilter{}) {
		s.Must(err)
	}
	check("once the recorder has caught up", last, 0)

	path := recorder.Path(dir, s.Namespace, s.session.ID())
	file, err := os.ReadFile(path)
	s.Must(errors.Join(err, os.WriteFile(path, bytes.Replace(file, []byte(`"hi"`), []byte(`"ho"`), 1), 0o600)))
	check("with a file that was edited", last, 16)

	stop()
	s.Must(errors.Join(os.WriteFile(path, file, 0o600), retention.Purge(t.Context(), s.j, s.j.Names().Subject(s.session.ID(), events.KindAny), last+1)))
	s.record(dir)
	if err := s.session.Export(t.Context(), new(bytes.Buffer)); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("export of a session that was deleted behind the recorder's back: %v", err)
	}
}

// A slow stream stores each chunk by itself.
func BenchmarkReadLoneChunks(b *testing.B) {
	s := newStreaming(b)
	s.record(b.TempDir())
	for range 40 {
		s.stream(b, 500, 1)
	}
	s.finish(b)
	for b.Loop() {
		for _, err := range s.session.Events(b.Context()) {
			s.Must(err)
		}
	}
}

// A recorder that is behind answers with the start of the log, and the stream supplies the rest.
func TestTheStreamSuppliesWhatTheFileLacks(t *testing.T) {
	s := newStreaming(t)
	last := s.stream(t, 2, 3)
	start, err := rig.Lines(t.Context(), s.j, s.session.ID())
	s.Must(err)
	s.stream(t, 2, 3)
	whole, err := rig.Lines(t.Context(), s.j, s.session.ID())
	s.Must(err)
	for name, reply := range map[string]control.ReadReply{
		"behind":            {Data: start, Size: int64(len(start)), Last: last},
		"of another log":    {Data: []byte("other\n"), Size: 6, Last: last + 100},
		"gone within a run": {Data: start[:len(start)-150], Size: int64(len(start)), Last: last, Archive: "gone"},
		"gone after a page": {Data: start[:50], Size: int64(len(start)), Last: last, Archive: "gone"},
	} {
		body, _ := json.Marshal(reply)
		sub, err := s.j.Conn().Subscribe(s.j.Names().Control("archive.any.read"), func(msg *nats.Msg) { _ = msg.Respond(body) })
		s.Must(err)
		var exported bytes.Buffer
		if err := s.session.Export(t.Context(), &exported); err != nil || !bytes.Equal(exported.Bytes(), whole) {
			t.Errorf("a file that is %s: %v\n%s", name, err, &exported)
		}
		s.Must(sub.Unsubscribe())
	}
}
