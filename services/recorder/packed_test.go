package recorder_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

const zstdMagic = "\x28\xb5\x2f\xfd"

func indexPath(w *rig.Store) string {
	return filepath.Join(w.Data, "recorder", string(w.Namespace), "index.db")
}

// wantPacked checks that each session has one file, which is its log as a Packer writes it.
func wantPacked(w *rig.Store, ids ...string) {
	w.T.Helper()
	for _, id := range ids {
		var want bytes.Buffer
		w.Must(new(events.Packer).WriteLog(&want, events.ReadFile(bytes.NewReader(w.Export(id)))))
		files, _ := os.ReadDir(filepath.Dir(w.Path(id)))
		if got := w.Raw(id); !bytes.Equal(got, want.Bytes()) || len(files) != 1 {
			w.T.Errorf("session %s has %d files, and\n%s\nwant\n%s", id, len(files), got, &want)
		}
	}
}

func TestAReplyStandsOnceThoughTheRecorderRestartsWithinIt(t *testing.T) {
	t.Parallel()
	const text = "replied in several pieces"
	gate := make(chan struct{})
	w := rig.InMemory(t, mock.Say(text).WithGate(gate))
	stop := w.Record()
	call, err := w.Session("s").Send(w.Ctx, bus.Prompt("hi"))
	w.Must(err)
	w.Eventually("the recorder holds some of the reply", func() bool { return len(w.IDs(bus.SessionFilter{Grep: "replied"})) == 1 })
	stop()
	if file := w.Raw("s"); !bytes.Contains(file, []byte(events.TypeAttempt)) || bytes.Contains(file, []byte(events.TypeChunk)) {
		t.Errorf("while the attempt runs, the file is\n%s", file)
	}
	stop = w.Record()
	close(gate)
	_, err = call.Wait(w.Ctx)
	w.Must(err)
	stop()
	wantPacked(w, "s")
	if n := bytes.Count(w.Raw("s"), []byte(text)); n != 1 {
		t.Errorf("the reply stands %d times in\n%s", n, w.Raw("s"))
	}
}

func TestAnUnpackedFileGoesOnAndIsNoDataLoss(t *testing.T) {
	t.Parallel()
	w := rig.InMemory(t)
	ids := []string{"whole", "cut-in-a-reply", "gone"}
	stop := w.Record()
	w.Ask(ids...)
	stop()
	unpacked := w.File("whole")
	cut := w.File("cut-in-a-reply")
	w.Must(os.WriteFile(w.Path("whole"), unpacked, 0o600))
	w.Must(os.WriteFile(w.Path("cut-in-a-reply"), cut[:bytes.LastIndex(cut, []byte("text-delta"))], 0o600))
	w.Must(os.WriteFile(w.Path("gone"), w.File("gone"), 0o600))
	w.Must(os.Remove(indexPath(w)))
	w.Record()()
	w.Must(os.Remove(w.Path("gone")))
	stop = w.Record()
	w.Ask(ids...)
	stop()
	w.Exact(ids...)
	wantPacked(w, "cut-in-a-reply", "gone")
	if files, _ := os.ReadDir(filepath.Dir(w.Path("whole"))); len(files) != 1 || !bytes.Contains(w.Raw("whole"), []byte(`"packed":true`)) {
		t.Errorf("%d files, and\n%s", len(files), w.Raw("whole"))
	}
}

func TestAPrunedFileIsCompressedAndStillRead(t *testing.T) {
	t.Parallel()
	w := rig.InMemory(t)
	stop := w.Record()
	w.Ask("s", "s", "damaged")
	stop()
	want, plain := w.Export("s"), w.Raw("s")
	earlier, err := os.ReadFile(indexPath(w))
	w.Must(err)
	stop = w.Record()
	w.Prune(0)
	stop()
	if file := w.Raw("s"); !bytes.HasPrefix(file, []byte(zstdMagic)) || len(file) > len(plain)/2 {
		t.Fatalf("the pruned file has %d bytes of %d: %.20q", len(file), len(plain), file)
	}
	damaged := w.Raw("damaged")
	w.Must(os.WriteFile(w.Path("damaged"), damaged[:len(damaged)-2], 0o600))
	for name, change := range map[string]func() error{
		"its index":        func() error { return nil },
		"an earlier index": func() error { return os.WriteFile(indexPath(w), earlier, 0o600) },
		"no index":         func() error { return os.Remove(indexPath(w)) },
	} {
		w.Must(change())
		stop = w.Record()
		listed := w.List(bus.SessionFilter{Grep: "from s"})
		if len(listed) != 1 || listed[0].Calls != 2 || !listed[0].Pruned || !bytes.Equal(w.Export("s"), want) || !bytes.Equal(w.File("s"), want) {
			t.Errorf("with %s: %+v\n%s", name, listed, w.Export("s"))
		}
		if err := w.Session("damaged").Export(w.Ctx, new(bytes.Buffer)); err == nil {
			t.Errorf("with %s, a file that is cut short was exported", name)
		}
		stop()
	}
	w.Record()
	_, err = w.Session("s").Delete(w.Ctx)
	w.Must(err)
	if _, err := os.Stat(filepath.Dir(w.Path("s"))); !os.IsNotExist(err) {
		t.Errorf("after a delete: %v", err)
	}
}

func TestAnExportOutlivesTheCompressionOfItsFile(t *testing.T) {
	t.Parallel()
	w := rig.InMemory(t)
	w.Record()
	for i := range 6 {
		w.Must(w.Session("s").Record(w.Ctx, "note", strings.Repeat(fmt.Sprint(i), 300<<10)))
	}
	w.List(bus.SessionFilter{})
	want, pruned := w.File("s"), false
	out := &interrupter{do: func() {
		if !pruned {
			pruned = true
			w.Prune(0)
			w.Eventually("the file is compressed", func() bool { return bytes.HasPrefix(w.Raw("s"), []byte(zstdMagic)) })
		}
	}}
	if err := w.Session("s").Export(w.Ctx, out); err != nil || !bytes.Equal(out.written, want) {
		t.Errorf("exported %d of %d bytes: %v", len(out.written), len(want), err)
	}
}
