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
func holders(w *rig.Store, text string, more ...string) (paths []string) {
	w.T.Helper()
	for _, dir := range append(more, w.Dir, w.Data) {
		w.Must(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				paths = append(paths, path)
			}
			return nil
		}))
	}
	return paths
}

func assertGone(w *rig.Store, text string, more ...string) {
	w.T.Helper()
	if paths := holders(w, text, more...); len(paths) > 0 {
		w.T.Errorf("%q is still in %v", text, paths)
	}
}

// objects returns the sessions that have an object.
func objects(w *rig.Store) (sessions []string) {
	w.T.Helper()
	store, err := rig.JournalOf(w.Bus).Conn().JS.ObjectStore(w.Ctx, "llmbus_objects")
	w.Must(err)
	objects, err := store.List(w.Ctx, jetstream.ListObjectsShowDeleted())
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

func erase(w *rig.Store, id string) bus.DeleteReport {
	w.T.Helper()
	report, err := w.Session(id).Delete(w.Ctx)
	w.Must(err)
	return report
}

// neighbour stores so much that the server will never compact the blocks that it shares.
func neighbour(w *rig.Store, id string) {
	w.T.Helper()
	w.Must(w.Session(id).Record(w.Ctx, "note", strings.Repeat(id, 3<<20/len(id))))
	w.Must(w.Session(id).Record(w.Ctx, "note", strings.Repeat(id, 100<<10/len(id))))
}

func TestDeleteOverwritesALargePromptAndASlowReplyBetweenNeighbours(t *testing.T) {
	chunks := rig.Size(1000, 100)
	reply := mock.SlowSuccess.WithText(strings.Repeat(secret, chunks)).WithPace(2 * time.Millisecond)
	reply.DeltaSize = len(secret)
	w := rig.Served(t, topology.Storage{}, reply)
	w.Record()
	neighbour(w, "before")
	request := bus.Prompt(strings.Repeat(secret, 2<<20/len(secret)))
	request.ID, request.Deadline = secret, time.Now().Add(time.Hour) // the deadline's stop names the call
	_, err := w.Session("s").Ask(w.Ctx, request)
	w.Must(err)
	neighbour(w, "after")
	for _, id := range []string{"before", "s", "after"} {
		_, err := w.Bus.Replay(w.Ctx, id, bus.ReplayOptions{To: "copies"})
		w.Must(err)
	}
	if stores := holders(w, secret); len(stores) < 4 {
		t.Fatalf("the text is only in %v, want it in the log, the objects, their replayed copies and the file", stores)
	}

	var done, total int
	report, err := retention.Delete(w.Ctx, rig.JournalOf(w.Bus), "s", func(d, t int) { done, total = d, t })
	if err != nil || !report.Overwritten || done == 0 || done != total {
		t.Fatalf("delete = %+v, %v, after %d of %d messages", report, err, done, total)
	}
	assertGone(w, secret)
	w.Restart()
	assertGone(w, secret)
	w.Exact("before", "after")
}

func TestDeleteOverwritesObjectsThatNoEventNames(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{})
	j, large := rig.JournalOf(w.Bus), strings.Repeat(secret, 1<<20/len(secret))
	neighbour(w, "before")
	w.Must(w.Session("s").Record(w.Ctx, "note", 1))

	// An append that loses its race.
	raced := false
	_, err := j.Update(w.Ctx, "s", func(*events.State) ([]events.Event, error) {
		if raced {
			return nil, nil
		}
		raced = true
		rival, err := w.Client().Session("s", nil)
		w.Must(errors.Join(err, rival.Record(w.Ctx, "note", 2)))
		return journal.Data(&events.Custom{Type: "note", Data: []byte(`"` + large + `"`)}), nil
	})
	w.Must(err)
	assertGone(w, secret)

	// An outcome for a client of the NATS API, that client's own request, and an upload that a crash cut short.
	_, err = j.PutData(w.Ctx, "s", []byte(large))
	w.Must(err)
	store, err := j.Conn().JS.ObjectStore(w.Ctx, "llmbus_objects")
	w.Must(err)
	_, err = store.PutString(w.Ctx, "s/request", large)
	w.Must(err)
	_, err = j.Conn().JS.Publish(w.Ctx, "$O.llmbus_objects.C.s.unfinished", []byte(secret))
	w.Must(err)
	neighbour(w, "after")

	if report := erase(w, "s"); !report.Overwritten {
		t.Errorf("delete = %+v", report)
	}
	assertGone(w, secret)
	if left := objects(w); !slices.Equal(left, []string{"after", "before"}) {
		t.Errorf("the objects of %v are left, want the neighbours'", left)
	}
}

func TestAnInterruptedDeleteIsFinishedByTheNext(t *testing.T) {
	w := rig.Served(t, topology.Storage{}, mock.Say(secret))
	w.Record()
	_, err := w.Session("s").Ask(w.Ctx, bus.Prompt(secret))
	w.Must(err)
	w.Ask("other")
	ctx, interrupt := context.WithCancel(w.Ctx)
	defer interrupt()
	if _, err := retention.Delete(ctx, rig.JournalOf(w.Bus), "s", func(int, int) { interrupt() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("the first delete: %v", err)
	}
	if err := w.Session("s").Record(w.Ctx, "note", 1); !errors.Is(err, bus.ErrPruned) {
		t.Errorf("a write to the half-erased log: %v, want it refused", err)
	}
	if report := erase(w, "s"); !report.Overwritten {
		t.Errorf("the second delete = %+v", report)
	}
	assertGone(w, secret)
}

func TestDeleteSaysWhatAPruneLeftOutOfReach(t *testing.T) {
	w := rig.Served(t, topology.Storage{})
	w.Record()
	w.Ask("purged")
	w.Prune(0)
	_, err := rig.JournalOf(w.Bus).Stream().CreateConsumer(w.Ctx, jetstream.ConsumerConfig{Durable: "behind"})
	w.Must(err)
	w.Ask("spared")
	w.Prune(0)
	if report := erase(w, "purged"); report.Overwritten || len(report.MayRemain) != 1 || !strings.Contains(report.MayRemain[0], "earlier prune") {
		t.Errorf("delete of a purged session = %+v", report)
	}
	if report := erase(w, "spared"); !report.Overwritten {
		t.Errorf("delete of a session whose events the prune kept = %+v", report)
	}
	assertGone(w, "a question from spared")
}

func TestDeleteFailsWhereTheServerWillNotErase(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Must(w.Session("s").Record(w.Ctx, "note", 1))
	j := rig.JournalOf(w.Bus)
	config := j.Stream().CachedInfo().Config
	config.DenyDelete = true
	_, err := j.Conn().JS.UpdateStream(w.Ctx, config)
	w.Must(err)
	if _, err := w.Session("s").Delete(w.Ctx); err == nil || !strings.Contains(err.Error(), "not permitted") {
		t.Errorf("delete: %v, want the server's refusal", err)
	}
}

// Each erase writes a whole block again.
func TestTheLogsBlocksAreHalfTheDefaultSize(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{})
	for range 7 {
		w.Must(w.Session("s").Record(w.Ctx, "note", strings.Repeat("x", 700<<10)))
	}
	if blocks := holders(w, "xxxxxxxx"); len(blocks) != 2 {
		t.Errorf("4.8 MiB are in %v, want two blocks", blocks)
	}
}
