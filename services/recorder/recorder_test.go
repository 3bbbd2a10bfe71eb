package recorder_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/recorder"
)

func TestFilesAreTheirExportsAndPrivate(t *testing.T) {
	w := inMemory(t, mock.PartialDisconnect)
	stop := w.record()
	w.ask("s1", "S1", "s1")
	_, err := w.session("s1").Fork(w.ctx, bus.ForkOptions{ID: "child"})
	w.Must(err)
	w.ask("child")
	stop() // it catches up first
	w.exact("s1", "S1", "child")
	if strings.EqualFold(w.path("s1"), w.path("S1")) {
		t.Errorf("%s and %s are one file where case is ignored", w.path("s1"), w.path("S1"))
	}
	w.Must(filepath.Walk(w.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != w.dir && info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
}

func TestLargeEventsComeOutWhole(t *testing.T) {
	prompt, reply := strings.Repeat("ask ", 10<<20/4), strings.Repeat("say ", 3<<20/4)
	w := inMemory(t, mock.Say(reply))
	w.record()
	_, err := w.session("big").Ask(w.ctx, bus.Prompt(prompt))
	w.Must(err)
	export := w.export("big")
	if report := w.prune(0); report.Purged != 1 || report.FreedBytes < 16<<20 {
		t.Errorf("prune = %+v, want the session and its objects gone", report)
	}
	if file := w.file("big"); !bytes.Equal(file, export) || !bytes.Contains(file, []byte(prompt)) || !bytes.Contains(file, []byte(reply)) {
		t.Error("the file is not the export, with the prompt and the reply whole")
	}
	if !bytes.Equal(w.export("big"), export) {
		t.Error("the export changed once it came from the file")
	}
	if left, err := retention.StoredBytes(w.ctx, rig.JournalOf(w.client)); err != nil || left > 2<<10 {
		t.Errorf("%d bytes are left (%v), want a tombstone's worth", left, err)
	}
}

// A crash leaves an index of some earlier moment, and files in any state from that moment on.
func TestFilesAreExactAfterACrash(t *testing.T) {
	w := inMemory(t)
	ids, index := []string{"a", "b", "c", "d"}, filepath.Join(w.dir, "recorder", string(w.Namespace), "index.db")
	stop := w.record()
	w.ask(ids[:2]...)
	stop()
	random := rand.New(rand.NewPCG(1, 2))
	for range 8 {
		saved, err := os.ReadFile(index)
		w.Must(err)
		synced := map[string]int{}
		for _, id := range ids {
			text, _ := os.ReadFile(w.path(id))
			synced[id] = len(text)
		}
		stop = w.record()
		w.ask(ids...)
		stop()
		w.Must(os.WriteFile(index, saved, 0o600))
		for _, id := range ids {
			text := w.file(id)
			torn := text[:synced[id]+random.IntN(len(text)-synced[id]+1)]
			if random.IntN(2) == 0 {
				clear(text[len(torn):]) // the size reached the disk, and the data did not
				torn = text
			}
			w.Must(os.WriteFile(w.path(id), torn, 0o600))
		}
		stop = w.record()
		summaries := w.list(bus.SessionFilter{})
		stop()
		w.exact(ids...)
		for _, s := range summaries {
			if want := bytes.Count(w.file(s.ID), []byte(`"llm/request"`)); s.Calls != want {
				t.Errorf("session %s is listed with %d calls, want %d", s.ID, s.Calls, want)
			}
		}
	}
}

func TestDamagedFilesAreRebuilt(t *testing.T) {
	w := inMemory(t)
	damage := func() {
		w.Must(os.RemoveAll(filepath.Dir(w.path("gone"))))
		w.Must(os.Truncate(w.path("short"), 100))
		w.Must(os.WriteFile(w.path("torn"), append(w.file("torn"), bytes.Repeat([]byte(`{"type":"assist`), 1000)...), 0o600))
	}
	ids := []string{"gone", "short", "torn"}
	stop := w.record()
	w.ask(ids...)
	stop()
	damage()
	stop = w.record()
	w.exact(ids...) // at the start

	damage()
	w.ask(ids...)
	stop()
	w.exact(ids...) // at the next write
}

func TestTheIndexIsRebuiltFromTheFiles(t *testing.T) {
	w := inMemory(t, mock.ServerError)
	stop := w.record()
	w.ask("pruned")
	_, err := w.session("pruned").Fork(w.ctx, bus.ForkOptions{ID: "fork", Labels: map[string]string{"k": "v"}})
	w.Must(err)
	w.ask("fork")
	w.prune(0)
	w.ask("live")
	want, export := w.list(bus.SessionFilter{}), w.export("pruned")
	stop()
	w.Must(os.WriteFile(filepath.Join(w.dir, "recorder", string(w.Namespace), "index.db"), []byte("rubbish"), 0o600))
	w.record()
	if diff := cmp.Diff(want, w.list(bus.SessionFilter{})); diff != "" {
		t.Error(diff)
	}
	if w.exact("live"); !bytes.Equal(export, w.export("pruned")) {
		t.Error("the pruned session's export changed")
	}
	if aside, _ := filepath.Glob(filepath.Join(filepath.Dir(w.path("live")), "session-*")); len(aside) > 0 {
		t.Errorf("%v was kept aside, though the stream has all of it", aside)
	}
}

func TestANewStreamOverwritesNoFile(t *testing.T) {
	old := inMemory(t)
	stop := old.record()
	old.ask("same", "same", "only-before")
	stop()
	before := old.file("same")

	w := inMemory(t)
	w.dir = old.dir
	w.ask("same")
	w.record()
	if got := w.ids(bus.SessionFilter{}); !slices.Equal(got, []string{"same", "only-before"}) {
		t.Errorf("sessions = %v", got)
	}
	w.exact("same")
	aside, _ := filepath.Glob(filepath.Join(filepath.Dir(w.path("same")), "session-*.jsonl"))
	if len(aside) != 1 {
		t.Fatalf("kept aside: %v, want one file", aside)
	}
	if text, err := os.ReadFile(aside[0]); err != nil || !bytes.Equal(text, before) {
		t.Errorf("the file kept aside is not the old one (%v)", err)
	}
}

func TestForeignMessagesAreSetAside(t *testing.T) {
	w := inMemory(t)
	w.record()
	w.ask("s")
	for _, subject := range []string{"llmbus.s.input", "llmbus.s.elsewhere", "llmbus.nobody.outcome", "llmbus.a/b.input"} {
		_, err := rig.JournalOf(w.client).Conn().JS.Publish(w.ctx, subject, []byte("not an event"))
		w.Must(err)
	}
	w.ask("s")
	if got := w.ids(bus.SessionFilter{}); !slices.Equal(got, []string{"s"}) {
		t.Errorf("sessions = %v, want just s", got)
	}
	w.exact("s")
}

func TestOneSessionsTroubleStopsNoOther(t *testing.T) {
	w := inMemory(t)
	w.Must(os.MkdirAll(w.path("blocked"), 0o700))
	stop := w.record()
	w.ask("blocked", "fine", "blocked")
	if report := w.prune(0); report.Pruned != 1 || w.stored("llmbus.blocked.outcome") != 2 {
		t.Errorf("prune = %+v, want only the session whose file could be written", report)
	}
	w.exact("fine")
	stop()
	w.Must(os.Remove(w.path("blocked")))
	w.record()
	w.exact("blocked")
}

func TestAStandbyTakesOver(t *testing.T) {
	w := inMemory(t)
	stopFirst := w.record()
	w.record()
	w.ask("s")
	stopFirst()
	w.ask("s")
	w.eventually("the standby answers", func() bool {
		_, err := control.MeasureArchive.Ask(w.ctx, rig.JournalOf(w.client), control.AnyArchive, struct{}{})
		return !errors.Is(err, bus.ErrNotRunning)
	})
	w.list(bus.SessionFilter{})
	w.exact("s")
}

func TestEachArchiveGetsEverything(t *testing.T) {
	w, second := inMemory(t), t.TempDir()
	stops := []func(){w.record(), w.recordIn(second)}
	w.ask("a", "b")
	for _, stop := range stops {
		stop()
	}
	w.exact("a", "b")
	w.dir = second
	w.exact("a", "b")
}

func TestLostDeliveriesAreFetchedAgain(t *testing.T) {
	w := inMemory(t)
	w.record()()
	archives, err := control.Archives(w.ctx, rig.JournalOf(w.client))
	w.Must(err)
	name := rig.JournalOf(w.client).Names().Recorder(archives[0])
	// A pull that is first in line takes deliveries that the recorder then never sees.
	nc := w.Conn()
	thief, err := nc.SubscribeSync(nc.NewInbox())
	w.Must(err)
	w.Must(nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+rig.JournalOf(w.client).Names().Stream()+"."+name, thief.Subject, []byte("2")))
	w.Must(nc.Flush())
	stop := w.record()
	w.ask("s")
	_, err = thief.NextMsgWithContext(w.ctx)
	w.Must(err)
	stop()
	w.exact("s")
}

func TestRecordingOutlivesAServerRestart(t *testing.T) {
	w := unserved(t, topology.Storage{})
	w.record()
	w.Must(w.session("s").Record(w.ctx, "note", 1))
	w.Restart()
	w.Must(w.session("s").Record(w.ctx, "note", 2))
	w.eventually("both notes are in the file", func() bool {
		text, _ := os.ReadFile(recorder.Path(w.dir, events.DefaultNamespace, "s"))
		return bytes.Count(text, []byte(`"note"`)) == 2
	})
	w.exact("s")
}

func TestTheIndexKeepsNoTraceOfADeletedSession(t *testing.T) {
	const id, label = "id-that-must-go", "label-that-must-go"
	w := unserved(t, topology.Storage{InMemory: true})
	fill(w, "other", 300, time.Now())
	s, err := w.client.Session(id, map[string]string{"customer": label})
	w.Must(err)
	for range 3 { // each save leaves the entry in one more page
		w.Must(s.Record(w.ctx, "note", 1))
		w.record()()
	}
	traces := func() (count int) {
		paths, _ := filepath.Glob(filepath.Join(w.dir, "recorder", "*", "*"))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			w.Must(err)
			count += bytes.Count(text, []byte(id)) + bytes.Count(text, []byte(label))
		}
		return count
	}
	if traces() < 4 {
		t.Fatal("the session is in no free page of the index")
	}
	stop := w.record()
	_, err = s.Delete(w.ctx)
	w.Must(err)
	if n := traces(); n != 0 {
		t.Errorf("its id or label is in the index %d times", n)
	}
	stop()
	w.record()
	if n := len(w.ids(bus.SessionFilter{})); n != 300 {
		t.Errorf("%d sessions are listed, want the 300 others", n)
	}
}

func TestTheRecorderIsAMicroService(t *testing.T) {
	w := inMemory(t)
	w.record()
	nc := w.Conn()
	reply, err := nc.RequestWithContext(w.ctx, "$SRV.INFO.llmbus_recorder", nil)
	if err != nil || !bytes.Contains(reply.Data, []byte("llmbus-ctl.archive.any.list")) {
		t.Errorf("info = %v, %v", reply, err)
	}
	reply, err = nc.RequestWithContext(w.ctx, "llmbus-ctl.archive.any.list", []byte("{\n"))
	if err != nil || reply.Header.Get("Nats-Service-Error") == "" {
		t.Errorf("the reply to a broken request = %v, %v", reply, err)
	}
}
