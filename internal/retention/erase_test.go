package retention_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// secret is short enough to be one delta of a reply, and so whole in every message that holds any of it.
const secret = "s3cr3t-x"

// holders returns the files of the server, the recorder and more that hold a text.
func (w *world) holders(text string, more ...string) (paths []string) {
	w.t.Helper()
	for _, dir := range append(more, w.Dir, w.dir) {
		w.Must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				paths = append(paths, path)
			}
			return nil
		}))
	}
	return paths
}

func (w *world) assertGone(text string, more ...string) {
	w.t.Helper()
	if paths := w.holders(text, more...); len(paths) > 0 {
		w.t.Errorf("%q is still in %v", text, paths)
	}
}

// objects returns the sessions that have an object.
func (w *world) objects() (sessions []string) {
	w.t.Helper()
	store, err := rig.JournalOf(w.client).Conn().JS.ObjectStore(w.ctx, "llmbus_objects")
	w.Must(err)
	objects, err := store.List(w.ctx, jetstream.ListObjectsShowDeleted())
	if !errors.Is(err, jetstream.ErrNoObjectsFound) {
		w.Must(err)
	}
	for _, object := range objects {
		session, _, _ := strings.Cut(object.Name, "/")
		sessions = append(sessions, session)
	}
	slices.Sort(sessions)
	return slices.Compact(sessions)
}

func (w *world) erase(id string) bus.DeleteReport {
	w.t.Helper()
	report, err := w.session(id).Delete(w.ctx)
	w.Must(err)
	return report
}

// neighbour stores so much that the server will never compact the blocks that it shares.
func (w *world) neighbour(id string) {
	w.t.Helper()
	w.Must(w.session(id).Record(w.ctx, "note", strings.Repeat(id, 3<<20/len(id))))
	w.Must(w.session(id).Record(w.ctx, "note", strings.Repeat(id, 100<<10/len(id))))
}

func TestDeleteOverwritesALargePromptAndASlowReplyBetweenNeighbours(t *testing.T) {
	const chunks = 1000
	reply := mock.SlowSuccess.WithText(strings.Repeat(secret, chunks)).WithPace(2 * time.Millisecond)
	reply.DeltaSize = len(secret)
	w := newWorld(t, topology.Storage{}, reply)
	w.record()
	w.neighbour("before")
	request := bus.Prompt(strings.Repeat(secret, 2<<20/len(secret)))
	request.ID, request.Deadline = secret, time.Now().Add(time.Hour) // the deadline's stop names the call
	_, err := w.session("s").Ask(w.ctx, request)
	w.Must(err)
	w.neighbour("after")
	for _, id := range []string{"before", "s", "after"} {
		_, err := w.client.Replay(w.ctx, id, bus.ReplayOptions{To: "copies"})
		w.Must(err)
	}
	if stores := w.holders(secret); len(stores) < 4 {
		t.Fatalf("the text is only in %v, want it in the log, the objects, their replayed copies and the file", stores)
	}

	var done, total int
	report, err := retention.Delete(w.ctx, rig.JournalOf(w.client), "s", func(d, t int) { done, total = d, t })
	if err != nil || !report.Overwritten || done == 0 || done != total {
		t.Fatalf("delete = %+v, %v, after %d of %d messages", report, err, done, total)
	}
	w.assertGone(secret)
	w.Restart()
	w.assertGone(secret)
	w.exact("before", "after")
}

func TestDeleteOverwritesObjectsThatNoEventNames(t *testing.T) {
	w := unserved(t, topology.Storage{})
	j, large := rig.JournalOf(w.client), strings.Repeat(secret, 1<<20/len(secret))
	w.neighbour("before")
	w.Must(w.session("s").Record(w.ctx, "note", 1))

	// An append that loses its race.
	raced := false
	_, err := j.Update(w.ctx, "s", func(*events.State) ([]events.Event, error) {
		if raced {
			return nil, nil
		}
		raced = true
		rival, err := w.Client().Session("s", nil)
		w.Must(errors.Join(err, rival.Record(w.ctx, "note", 2)))
		return journal.Data(&events.Custom{Type: "note", Data: []byte(`"` + large + `"`)}), nil
	})
	w.Must(err)
	w.assertGone(secret)

	// An outcome for a client of the NATS API, that client's own request, and an upload that a crash cut short.
	_, err = j.PutData(w.ctx, "s", []byte(large))
	w.Must(err)
	store, err := j.Conn().JS.ObjectStore(w.ctx, "llmbus_objects")
	w.Must(err)
	_, err = store.PutString(w.ctx, "s/request", large)
	w.Must(err)
	_, err = j.Conn().JS.Publish(w.ctx, "$O.llmbus_objects.C.s.unfinished", []byte(secret))
	w.Must(err)
	w.neighbour("after")

	if report := w.erase("s"); !report.Overwritten {
		t.Errorf("delete = %+v", report)
	}
	w.assertGone(secret)
	if left := w.objects(); !slices.Equal(left, []string{"after", "before"}) {
		t.Errorf("the objects of %v are left, want the neighbours'", left)
	}
}

func TestAnInterruptedDeleteIsFinishedByTheNext(t *testing.T) {
	w := newWorld(t, topology.Storage{}, mock.Say(secret))
	w.record()
	_, err := w.session("s").Ask(w.ctx, bus.Prompt(secret))
	w.Must(err)
	w.ask("other")
	ctx, interrupt := context.WithCancel(w.ctx)
	defer interrupt()
	if _, err := retention.Delete(ctx, rig.JournalOf(w.client), "s", func(int, int) { interrupt() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("the first delete: %v", err)
	}
	if err := w.session("s").Record(w.ctx, "note", 1); !errors.Is(err, bus.ErrPruned) {
		t.Errorf("a write to the half-erased log: %v, want it refused", err)
	}
	if report := w.erase("s"); !report.Overwritten {
		t.Errorf("the second delete = %+v", report)
	}
	w.assertGone(secret)
}

func TestDeleteSaysWhatAPruneLeftOutOfReach(t *testing.T) {
	w := newWorld(t, topology.Storage{})
	w.record()
	w.ask("purged")
	w.prune(0)
	_, err := rig.JournalOf(w.client).Stream().CreateConsumer(w.ctx, jetstream.ConsumerConfig{Durable: "behind"})
	w.Must(err)
	w.ask("spared")
	w.prune(0)
	if report := w.erase("purged"); report.Overwritten || len(report.MayRemain) != 1 || !strings.Contains(report.MayRemain[0], "earlier prune") {
		t.Errorf("delete of a purged session = %+v", report)
	}
	if report := w.erase("spared"); !report.Overwritten {
		t.Errorf("delete of a session whose events the prune kept = %+v", report)
	}
	w.assertGone("a question from spared")
}

func TestDeleteFailsWhereTheServerWillNotErase(t *testing.T) {
	w := unserved(t, topology.Storage{InMemory: true})
	w.Must(w.session("s").Record(w.ctx, "note", 1))
	j := rig.JournalOf(w.client)
	config := j.Stream().CachedInfo().Config
	config.DenyDelete = true
	_, err := j.Conn().JS.UpdateStream(w.ctx, config)
	w.Must(err)
	if _, err := w.session("s").Delete(w.ctx); err == nil || !strings.Contains(err.Error(), "not permitted") {
		t.Errorf("delete: %v, want the server's refusal", err)
	}
}

// Each erase writes a whole block again.
func TestTheLogsBlocksAreHalfTheDefaultSize(t *testing.T) {
	w := unserved(t, topology.Storage{})
	for range 7 {
		w.Must(w.session("s").Record(w.ctx, "note", strings.Repeat("x", 700<<10)))
	}
	if blocks := w.holders("xxxxxxxx"); len(blocks) != 2 {
		t.Errorf("4.8 MiB are in %v, want two blocks", blocks)
	}
}
