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
	w := rig.InMemory(t, mock.PartialDisconnect)
	stop := w.Record()
	w.Ask("s1", "S1", "s1")
	_, err := w.Session("s1").Fork(w.Ctx, bus.ForkOptions{ID: "child"})
	w.Must(err)
	w.Ask("child")
	stop() // it catches up first
	w.Exact("s1", "S1", "child")
	if strings.EqualFold(w.Path("s1"), w.Path("S1")) {
		t.Errorf("%s and %s are one file where case is ignored", w.Path("s1"), w.Path("S1"))
	}
	w.Must(filepath.Walk(w.Data, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != w.Data && info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
}

func TestLargeEventsComeOutWhole(t *testing.T) {
	prompt, reply := strings.Repeat("ask ", rig.Size(10<<20, 5<<18)/4), strings.Repeat("say ", rig.Size(3<<20, 5<<18)/4)
	w := rig.InMemory(t, mock.Say(reply))
	w.Record()
	_, err := w.Session("big").Ask(w.Ctx, bus.Prompt(prompt))
	w.Must(err)
	export := w.Export("big")
	if report := w.Prune(0); report.Purged != 1 || int(report.FreedBytes) < len(prompt)+2*len(reply) {
		t.Errorf("prune = %+v, want the session and its objects gone", report)
	}
	if file := w.File("big"); !bytes.Equal(file, export) || !bytes.Contains(file, []byte(prompt)) || !bytes.Contains(file, []byte(reply)) {
		t.Error("the file is not the export, with the prompt and the reply whole")
	}
	if !bytes.Equal(w.Export("big"), export) {
		t.Error("the export changed once it came from the file")
	}
	if left, err := retention.StoredBytes(w.Ctx, rig.JournalOf(w.Bus)); err != nil || left > 2<<10 {
		t.Errorf("%d bytes are left (%v), want a tombstone's worth", left, err)
	}
}

// A crash leaves an index of some earlier moment, and files in any state from that moment on.
func TestFilesAreExactAfterACrash(t *testing.T) {
	w := rig.InMemory(t)
	ids, index := []string{"a", "b", "c", "d"}, filepath.Join(w.Data, "recorder", string(w.Namespace), "index.db")
	stop := w.Record()
	w.Ask(ids[:2]...)
	stop()
	random := rand.New(rand.NewPCG(1, 2))
	for range 8 {
		saved, err := os.ReadFile(index)
		w.Must(err)
		synced := map[string]int{}
		for _, id := range ids {
			text, _ := os.ReadFile(w.Path(id))
			synced[id] = len(text)
		}
		stop = w.Record()
		w.Ask(ids...)
		stop()
		w.Must(os.WriteFile(index, saved, 0o600))
		for _, id := range ids {
			text := w.Raw(id)
			torn := text[:synced[id]+random.IntN(len(text)-synced[id]+1)]
			if random.IntN(2) == 0 {
				clear(text[len(torn):]) // the size reached the disk, and the data did not
				torn = text
			}
			w.Must(os.WriteFile(w.Path(id), torn, 0o600))
		}
		stop = w.Record()
		summaries := w.List(bus.SessionFilter{})
		stop()
		w.Exact(ids...)
		for _, s := range summaries {
			if want := bytes.Count(w.File(s.ID), []byte(`"llm/request"`)); s.Calls != want {
				t.Errorf("session %s is listed with %d calls, want %d", s.ID, s.Calls, want)
			}
		}
	}
}

func TestDamagedFilesAreRebuilt(t *testing.T) {
	w := rig.InMemory(t)
	damage := func() {
		w.Must(os.RemoveAll(filepath.Dir(w.Path("gone"))))
		w.Must(os.Truncate(w.Path("short"), 100))
		w.Must(os.WriteFile(w.Path("torn"), append(w.Raw("torn"), bytes.Repeat([]byte(`{"type":"assist`), 1000)...), 0o600))
	}
	ids := []string{"gone", "short", "torn"}
	stop := w.Record()
	w.Ask(ids...)
	stop()
	damage()
	stop = w.Record()
	w.Exact(ids...) // at the start

	damage()
	w.Ask(ids...)
	stop()
	w.Exact(ids...) // at the next write
}

func TestTheIndexIsRebuiltFromTheFiles(t *testing.T) {
	w := rig.InMemory(t, mock.ServerError)
	stop := w.Record()
	w.Ask("pruned")
	_, err := w.Session("pruned").Fork(w.Ctx, bus.ForkOptions{ID: "fork", Labels: map[string]string{"k": "v"}})
	w.Must(err)
	w.Ask("fork")
	w.Prune(0)
	w.Ask("live")
	want, export := w.List(bus.SessionFilter{}), w.Export("pruned")
	stop()
	w.Must(os.WriteFile(filepath.Join(w.Data, "recorder", string(w.Namespace), "index.db"), []byte("rubbish"), 0o600))
	w.Record()
	if diff := cmp.Diff(want, w.List(bus.SessionFilter{})); diff != "" {
		t.Error(diff)
	}
	if w.Exact("live"); !bytes.Equal(export, w.Export("pruned")) {
		t.Error("the pruned session's export changed")
	}
	if aside, _ := filepath.Glob(filepath.Join(filepath.Dir(w.Path("live")), "session-*")); len(aside) > 0 {
		t.Errorf("%v was kept aside, though the stream has all of it", aside)
	}
}

func TestANewStreamOverwritesNoFile(t *testing.T) {
	old := rig.InMemory(t)
	stop := old.Record()
	old.Ask("same", "same", "only-before")
	stop()
	before := old.Raw("same")

	w := rig.InMemory(t)
	w.Data = old.Data
	w.Ask("same")
	w.Record()
	if got := w.IDs(bus.SessionFilter{}); !slices.Equal(got, []string{"same", "only-before"}) {
		t.Errorf("sessions = %v", got)
	}
	w.Exact("same")
	aside, _ := filepath.Glob(filepath.Join(filepath.Dir(w.Path("same")), "session-*.jsonl"))
	if len(aside) != 1 {
		t.Fatalf("kept aside: %v, want one file", aside)
	}
	if text, err := os.ReadFile(aside[0]); err != nil || !bytes.Equal(text, before) {
		t.Errorf("the file kept aside is not the old one (%v)", err)
	}
}

func TestForeignMessagesAreSetAside(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()
	w.Ask("s")
	for _, subject := range []string{"llmbus.s.input", "llmbus.s.elsewhere", "llmbus.nobody.outcome", "llmbus.a/b.input"} {
		_, err := rig.JournalOf(w.Bus).Conn().JS.Publish(w.Ctx, subject, []byte("not an event"))
		w.Must(err)
	}
	w.Ask("s")
	if got := w.IDs(bus.SessionFilter{}); !slices.Equal(got, []string{"s"}) {
		t.Errorf("sessions = %v, want just s", got)
	}
	w.Exact("s")
}

func TestOneSessionsTroubleStopsNoOther(t *testing.T) {
	w := rig.InMemory(t)
	w.Must(os.MkdirAll(w.Path("blocked"), 0o700))
	stop := w.Record()
	w.Ask("blocked", "fine", "blocked")
	if report := w.Prune(0); report.Pruned != 1 || w.Stored("llmbus.blocked.outcome") != 2 {
		t.Errorf("prune = %+v, want only the session whose file could be written", report)
	}
	w.Exact("fine")
	stop()
	w.Must(os.Remove(w.Path("blocked")))
	w.Record()
	w.Exact("blocked")
}

func TestAStandbyTakesOver(t *testing.T) {
	w := rig.InMemory(t)
	stopFirst := w.Record()
	w.Record()
	w.Ask("s")
	stopFirst()
	w.Ask("s")
	w.Eventually("the standby answers", func() bool {
		_, err := control.MeasureArchive.Ask(w.Ctx, rig.JournalOf(w.Bus), control.AnyArchive, struct{}{})
		return !errors.Is(err, bus.ErrNotRunning)
	})
	w.List(bus.SessionFilter{})
	w.Exact("s")
}

func TestEachArchiveGetsEverything(t *testing.T) {
	w, second := rig.InMemory(t), t.TempDir()
	stops := []func(){w.Record(), w.RecordIn(second)}
	w.Ask("a", "b")
	for _, stop := range stops {
		stop()
	}
	w.Exact("a", "b")
	w.Data = second
	w.Exact("a", "b")
}

func TestLostDeliveriesAreFetchedAgain(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()()
	archives, err := control.Archives(w.Ctx, rig.JournalOf(w.Bus))
	w.Must(err)
	name := rig.JournalOf(w.Bus).Names().Recorder(archives[0])
	// A pull that is first in line takes deliveries that the recorder then never sees.
	nc := w.Conn()
	thief, err := nc.SubscribeSync(nc.NewInbox())
	w.Must(err)
	w.Must(nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+rig.JournalOf(w.Bus).Names().Stream()+"."+name, thief.Subject, []byte("2")))
	w.Must(nc.Flush())
	stop := w.Record()
	w.Ask("s")
	_, err = thief.NextMsgWithContext(w.Ctx)
	w.Must(err)
	stop()
	w.Exact("s")
}

func TestRecordingOutlivesAServerRestart(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{})
	w.Record()
	w.Must(w.Session("s").Record(w.Ctx, "note", 1))
	w.Restart()
	w.Must(w.Session("s").Record(w.Ctx, "note", 2))
	w.Eventually("both notes are in the file", func() bool {
		text, _ := os.ReadFile(recorder.Path(w.Data, events.DefaultNamespace, "s"))
		return bytes.Count(text, []byte(`"note"`)) == 2
	})
	w.Exact("s")
}

func TestTheIndexKeepsNoTraceOfADeletedSession(t *testing.T) {
	const id, label = "id-that-must-go", "label-that-must-go"
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Fill("other", 300, time.Now())
	s, err := w.Bus.Session(id, map[string]string{"customer": label})
	w.Must(err)
	for range 3 { // each save leaves the entry in one more page
		w.Must(s.Record(w.Ctx, "note", 1))
		w.Record()()
	}
	traces := func() (count int) {
		paths, _ := filepath.Glob(filepath.Join(w.Data, "recorder", "*", "*"))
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
	stop := w.Record()
	_, err = s.Delete(w.Ctx)
	w.Must(err)
	if n := traces(); n != 0 {
		t.Errorf("its id or label is in the index %d times", n)
	}
	stop()
	w.Record()
	if n := len(w.IDs(bus.SessionFilter{})); n != 300 {
		t.Errorf("%d sessions are listed, want the 300 others", n)
	}
}

func TestTheRecorderIsAMicroService(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()
	nc := w.Conn()
	reply, err := nc.RequestWithContext(w.Ctx, "$SRV.INFO.llmbus_recorder", nil)
	if err != nil || !bytes.Contains(reply.Data, []byte("llmbus-ctl.archive.any.list")) {
		t.Errorf("info = %v, %v", reply, err)
	}
	reply, err = nc.RequestWithContext(w.Ctx, "llmbus-ctl.archive.any.list", []byte("{\n"))
	if err != nil || reply.Header.Get("Nats-Service-Error") == "" {
		t.Errorf("the reply to a broken request = %v, %v", reply, err)
	}
}
