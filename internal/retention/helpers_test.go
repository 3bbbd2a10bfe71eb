package retention_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/recorder"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is a bus with every service but the recorder running, and a provider that succeeds once its script is spent.
type world struct {
	*rig.Rig
	t        testing.TB
	ctx      context.Context
	provider *mock.Server
	client   *bus.Client
	dir      string
}

func newWorld(t testing.TB, storage topology.Storage, script ...mock.Step) *world {
	t.Helper()
	w := &world{Rig: rig.New(t, storage), t: t, ctx: rig.Context(t), dir: t.TempDir()}
	w.provider = mock.StartConfig(t, mock.Config{Script: append(script, mock.Success), RepeatLast: true})
	route := fmt.Sprintf("{dialect: openai-chat, baseURL: %q, model: m, retry: {initialDelay: 1ms}}", w.provider.URL+"/v1")
	routes := rig.Routes(t, "defaultRoute: main\nroutes: {main: "+route+", other: "+route+"}")
	w.Run(host.Pipeline{Caller: caller.Config{Routes: routes, Drain: time.Millisecond}}, "retrier", "assembler", "caller")
	w.client = w.Client()
	return w
}

func inMemory(t testing.TB, script ...mock.Step) *world {
	t.Helper()
	return newWorld(t, topology.Storage{InMemory: true}, script...)
}

func (w *world) record() (stop func()) { return w.recordIn(w.dir) }

func (w *world) recordIn(dir string) (stop func()) {
	w.t.Helper()
	return w.Run(host.Pipeline{Recorder: recorder.Config{Dir: dir}}, "recorder")
}

func (w *world) session(id string) *bus.Session {
	w.t.Helper()
	s, err := w.client.Session(id, nil)
	w.Must(err)
	return s
}

func (w *world) ask(ids ...string) {
	w.t.Helper()
	for _, id := range ids {
		_, err := w.session(id).Ask(w.ctx, bus.Prompt("a question from "+id))
		w.Must(err)
	}
}

func (w *world) path(id string) string { return recorder.Path(w.dir, w.Namespace, id) }

func (w *world) file(id string) []byte {
	w.t.Helper()
	text, err := os.ReadFile(w.path(id))
	w.Must(err)
	return text
}

// export also checks that an export, which may be the file, is what the stream holds.
func (w *world) export(id string) []byte {
	w.t.Helper()
	var out bytes.Buffer
	stored, err := rig.Lines(w.ctx, rig.JournalOf(w.client), id)
	if errors.Is(err, bus.ErrPruned) {
		w.Must(w.session(id).Export(w.ctx, &out))
		return out.Bytes()
	}
	if w.Must(errors.Join(err, w.session(id).Export(w.ctx, &out))); !bytes.Equal(out.Bytes(), stored) {
		w.t.Errorf("session %s: the export has %d bytes and the log %d", id, out.Len(), len(stored))
	}
	return stored
}

// exact checks that the sessions' files are their exports.
func (w *world) exact(ids ...string) {
	w.t.Helper()
	for _, id := range ids {
		if file, export := w.file(id), w.export(id); !bytes.Equal(file, export) {
			w.t.Errorf("session %s: the file has %d bytes and the export %d:\n%.3000s\n%.3000s", id, len(file), len(export), file, export)
		}
	}
}

// list also waits for the recorder to catch up.
func (w *world) list(filter bus.SessionFilter) (summaries []bus.Summary) {
	w.t.Helper()
	for s, err := range w.client.Sessions(w.ctx, filter) {
		w.Must(err)
		summaries = append(summaries, s)
	}
	return summaries
}

func (w *world) ids(filter bus.SessionFilter) (ids []string) {
	w.t.Helper()
	for _, s := range w.list(filter) {
		ids = append(ids, s.ID)
	}
	return ids
}

func (w *world) prune(olderThan time.Duration) bus.PruneReport {
	w.t.Helper()
	report, err := w.client.Prune(w.ctx, olderThan)
	w.Must(err)
	return report
}

// stored counts the stream's messages on a subject filter.
func (w *world) stored(filter string) (total int) {
	w.t.Helper()
	counts, err := retention.Count(w.ctx, rig.JournalOf(w.client), filter)
	w.Must(err)
	for _, count := range counts {
		total += int(count)
	}
	return total
}

func (w *world) eventually(what string, done func() bool) {
	w.t.Helper()
	for !done() {
		if backoff.Sleep(w.ctx, 5*time.Millisecond) != nil {
			w.t.Fatalf("never saw that %s", what)
		}
	}
}

// fill stores whole one-call sessions without the services, created at the given time.
func fill(w *world, prefix string, count int, at time.Time) {
	w.t.Helper()
	j := rig.JournalOf(w.client)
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
			if _, err := j.Update(w.t.Context(), id, func(*events.State) ([]events.Event, error) { return log, nil }); err != nil {
				return err
			}
			_, err := j.Update(w.t.Context(), id, func(s *events.State) ([]events.Event, error) {
				return []events.Event{{Time: at, Data: &events.Failed{AttemptRef: s.Call.LastAttempt(), Failure: *llm.Failf(llm.CodeAborted, "no")}}}, nil
			})
			return err
		})
	}
	w.Must(group.Wait())
}

// unserved is a bus with no service running.
func unserved(t testing.TB, storage topology.Storage) *world {
	t.Helper()
	w := &world{Rig: rig.New(t, storage), t: t, ctx: rig.Context(t), dir: t.TempDir()}
	w.client = w.Client()
	return w
}
