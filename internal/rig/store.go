package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/recorder"
)

// Store is a bus for the tests of what is stored: the recorder's files, and retention.
type Store struct {
	*Rig
	T        testing.TB
	Ctx      context.Context
	Provider *mock.Server
	Bus      *bus.Client
	Data     string // the directory of Record
}

// Served is a bus with the services that a call needs, and a provider that succeeds once its script is spent.
func Served(t testing.TB, storage topology.Storage, script ...mock.Step) *Store {
	t.Helper()
	w := Unserved(t, storage)
	w.Provider = mock.StartConfig(t, mock.Config{Script: append(script, mock.Success), RepeatLast: true})
	route := fmt.Sprintf("{dialect: openai-chat, baseURL: %q, model: m, retry: {initialDelay: 1ms}}", w.Provider.URL+"/v1")
	routes := Routes(t, "defaultRoute: main\nroutes: {main: "+route+", other: "+route+"}")
	w.Run(host.Pipeline{Caller: caller.Config{Routes: routes, Drain: time.Millisecond}}, "retrier", "assembler", "caller")
	return w
}

// InMemory is Served with nothing on disk.
func InMemory(t testing.TB, script ...mock.Step) *Store {
	t.Helper()
	return Served(t, topology.Storage{InMemory: true}, script...)
}

// Record runs a recorder in Data.
func (w *Store) Record() (stop func()) { return w.RecordIn(w.Data) }

// RecordIn runs a recorder in a directory.
func (w *Store) RecordIn(dir string) (stop func()) {
	w.T.Helper()
	return w.Run(host.Pipeline{Recorder: recorder.Config{Dir: dir}}, "recorder")
}

// Session opens a session.
func (w *Store) Session(id string) *bus.Session {
	w.T.Helper()
	s, err := w.Bus.Session(id, nil)
	w.Must(err)
	return s
}

// Ask makes a call that must succeed in each session.
func (w *Store) Ask(ids ...string) {
	w.T.Helper()
	for _, id := range ids {
		_, err := w.Session(id).Ask(w.Ctx, bus.Prompt("a question from "+id))
		w.Must(err)
	}
}

// Path returns where Record keeps a session's file.
func (w *Store) Path(id string) string { return recorder.Path(w.Data, w.Namespace, id) }

// Raw returns the bytes of a session's file.
func (w *Store) Raw(id string) []byte {
	w.T.Helper()
	text, err := os.ReadFile(w.Path(id))
	w.Must(err)
	return text
}

// File returns a session's file, unpacked.
func (w *Store) File(id string) []byte {
	w.T.Helper()
	text, err := Unpacked(w.Path(id))
	w.Must(err)
	return text
}

// Unpacked returns a session file with one line for each chunk, as an export has them.
func Unpacked(path string) ([]byte, error) {
	var text bytes.Buffer
	err := events.WriteLog(&text, events.ReadPath(path))
	return text.Bytes(), err
}

// Export also checks that an export, which may be the file, is what the stream holds.
func (w *Store) Export(id string) []byte {
	w.T.Helper()
	var out bytes.Buffer
	stored, err := Lines(w.Ctx, JournalOf(w.Bus), id)
	if errors.Is(err, bus.ErrPruned) {
		w.Must(w.Session(id).Export(w.Ctx, &out))
		return out.Bytes()
	}
	w.Must(errors.Join(err, w.Session(id).Export(w.Ctx, &out)))
	if !bytes.Equal(out.Bytes(), stored) {
		w.T.Errorf("session %s: the export has %d bytes and the log %d", id, out.Len(), len(stored))
	}
	return stored
}

// Exact checks that the sessions' files are their exports.
func (w *Store) Exact(ids ...string) {
	w.T.Helper()
	for _, id := range ids {
		if file, export := w.File(id), w.Export(id); !bytes.Equal(file, export) {
			w.T.Errorf("session %s: the file has %d bytes and the export %d:\n%.3000s\n%.3000s", id, len(file), len(export), file, export)
		}
	}
}

// List also waits for the recorder to catch up.
func (w *Store) List(filter bus.SessionFilter) (summaries []bus.Summary) {
	w.T.Helper()
	for s, err := range w.Bus.Sessions(w.Ctx, filter) {
		w.Must(err)
		summaries = append(summaries, s)
	}
	return summaries
}

// IDs returns the ids of List.
func (w *Store) IDs(filter bus.SessionFilter) (ids []string) {
	w.T.Helper()
	for _, s := range w.List(filter) {
		ids = append(ids, s.ID)
	}
	return ids
}

// Prune runs a prune that must succeed.
func (w *Store) Prune(olderThan time.Duration) bus.PruneReport {
	w.T.Helper()
	report, err := w.Bus.Prune(w.Ctx, olderThan)
	w.Must(err)
	return report
}

// Stored counts the stream's messages on a subject filter.
func (w *Store) Stored(filter string) (total int) {
	w.T.Helper()
	counts, err := retention.Count(w.Ctx, JournalOf(w.Bus), filter)
	w.Must(err)
	for _, count := range counts {
		total += int(count)
	}
	return total
}

// Eventually waits until done, and fails the test if that never comes.
func (w *Store) Eventually(what string, done func() bool) {
	w.T.Helper()
	for !done() {
		if backoff.Sleep(w.Ctx, 5*time.Millisecond) != nil {
			w.T.Fatalf("never saw that %s", what)
		}
	}
}

// Fill stores whole one-call sessions without the services, created at the given time.
func (w *Store) Fill(prefix string, count int, at time.Time) {
	w.T.Helper()
	j := JournalOf(w.Bus)
	var group errgroup.Group
	group.SetLimit(256)
	for i := range count {
		group.Go(func() error {
			id, call := fmt.Sprintf("%s%06d", prefix, i), events.CallRef{CallID: "c", Turn: 1, Step: 1}
			message := llm.User(llm.Text("a question"))
			log := journal.Data(&events.Header{Version: events.FormatVersion, ID: id, CreatedAt: at.UnixMilli(), Labels: events.Labels{"team": "a"}},
				(*events.UserMessage)(&message), &events.Request{CallRef: call, Route: "main"})
			for i := range log {
				log[i].Time = at
			}
			if _, err := j.Update(w.T.Context(), id, func(*events.State) ([]events.Event, error) { return log, nil }); err != nil {
				return err
			}
			_, err := j.Update(w.T.Context(), id, func(s *events.State) ([]events.Event, error) {
				return []events.Event{{Time: at, Data: &events.Failed{AttemptRef: s.Call.LastAttempt(), Failure: *llm.Failf(llm.CodeAborted, "no")}}}, nil
			})
			return err
		})
	}
	w.Must(group.Wait())
}

// Unserved is a bus with no service running.
func Unserved(t testing.TB, storage topology.Storage) *Store {
	t.Helper()
	w := &Store{Rig: New(t, storage), T: t, Ctx: Context(t), Data: t.TempDir()}
	w.Bus = w.Client()
	return w
}
