package embedded_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const streamDir = "jetstream/$G/streams/llmbus_log"

// staged returns a rig whose batches are staged in memory, and where.
func staged(t *testing.T) (*rig.Rig, string) {
	t.Helper()
	r := rig.New(t, topology.Storage{})
	r.Server.StageInMemory("llmbus_log")
	dir, err := os.Readlink(filepath.Join(r.Dir, streamDir, "batches"))
	if err != nil {
		t.Skipf("this system has no shared memory to spare: %v", err)
	}
	return r, dir
}

// write appends one batch.
func write(t *testing.T, j *journal.Journal, session string, texts ...string) {
	t.Helper()
	_, err := j.Update(rig.Context(t), session, func(s *events.State) ([]events.Event, error) {
		var data []events.Data
		if s.Header == nil {
			data = append(data, &events.Header{Version: events.FormatVersion, ID: session})
		}
		for _, text := range texts {
			data = append(data, &events.Custom{Type: "note", Data: []byte(strconv.Quote(text))})
		}
		return journal.Data(data...), nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// afterCrash starts a server on a copy of a running one's store, which damage may change first.
func afterCrash(t *testing.T, r *rig.Rig, damage func(block []byte) []byte) *journal.Journal {
	t.Helper()
	dir := t.TempDir()
	r.Must(os.CopyFS(dir, os.DirFS(r.Dir)))
	path := filepath.Join(dir, streamDir, "msgs", "1.blk")
	block, err := os.ReadFile(path)
	r.Must(errors.Join(err, os.WriteFile(path, damage(block), 0o600)))
	server, err := embedded.Start(embedded.Options{StoreDir: dir, Logger: slog.New(slog.DiscardHandler)})
	r.Must(err)
	t.Cleanup(server.Close)
	nc, err := server.Connect()
	r.Must(err)
	t.Cleanup(nc.Close)
	j, err := journal.Open(rig.Context(t), nc, journal.Options{})
	r.Must(err)
	t.Cleanup(j.Close)
	return j
}

func wantNotes(t *testing.T, j *journal.Journal, session string, want ...string) {
	t.Helper()
	var got []string
	for e, err := range j.Events(rig.Context(t), session) {
		if err != nil {
			t.Fatal(err)
		}
		if note, ok := e.Data.(*events.Custom); ok {
			got = append(got, strings.Trim(string(note.Data), `"`))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("session %s has %v, want %v", session, got, want)
	}
}

func TestAPowerCutLeavesABatchWholeOrAbsent(t *testing.T) {
	r, staging := staged(t)
	j := r.Journal()
	write(t, j, "s", "a", "b")
	write(t, j, "s", "c", "d", "the commit")
	wantNotes(t, afterCrash(t, r, bytes.Clone), "s", "a", "b", "c", "d", "the commit")

	torn := afterCrash(t, r, func(block []byte) []byte {
		end := 0
		for range 5 { // each record begins with its length, whose top bit is a flag
			end += int(binary.LittleEndian.Uint32(block[end:]) &^ (1 << 31))
		}
		return block[:end+20]
	})
	wantNotes(t, torn, "s", "a", "b")
	write(t, torn, "s", "e", "f")
	wantNotes(t, torn, "s", "a", "b", "e", "f")
	if _, err := os.Stat(staging); err != nil {
		t.Errorf("a copy took the running server's staging away: %v", err)
	}
}

func TestAPurgedCommitDoesNotUndoItsBatch(t *testing.T) {
	r, _ := staged(t)
	j := r.Journal()
	_, err := j.Update(rig.Context(t), "s", func(*events.State) ([]events.Event, error) {
		request := &events.Request{CallRef: events.CallRef{CallID: "c"}}
		request.Deadline = request.Deadline.AddDate(3000, 0, 0) // its stop request ends the batch
		return journal.Data(&events.Header{Version: events.FormatVersion, ID: "s"}, &events.Custom{Type: "note", Data: []byte(`"kept"`)}, request), nil
	})
	r.Must(errors.Join(err, j.Stream().Purge(rig.Context(t), jetstream.WithPurgeSubject("llmbus-stop.s"))))
	wantNotes(t, afterCrash(t, r, bytes.Clone), "s", "kept")
}

func TestWritesGoOnWhenSharedMemoryIsEmptied(t *testing.T) {
	r, staging := staged(t)
	j := r.Journal()
	r.Must(os.RemoveAll(staging))
	write(t, j, "s", "a", "b")
	wantNotes(t, j, "s", "a", "b")
}

func TestACleanStopLeavesNothingStaged(t *testing.T) {
	r, staging := staged(t)
	write(t, r.Journal(), "s", "a", "b")
	r.Server.Close()
	wantUnstaged(t, r, staging)
}

func TestAStopLeavesNoTextOfABatchUnderWay(t *testing.T) {
	r, staging := staged(t)
	_, err := r.Conn().RequestMsgWithContext(rig.Context(t), batchMessage(1, "a"))
	r.Must(err)
	r.Server.Close()
	wantUnstaged(t, r, staging)
}

func TestAStartClearsWhatAKilledServerStaged(t *testing.T) {
	r, staging := staged(t)
	r.Server.Close()
	r.Must(os.MkdirAll(filepath.Join(staging, "batch"), 0o700))
	r.Must(os.Symlink(staging, filepath.Join(r.Dir, streamDir, "batches")))
	r.Restart()
	wantUnstaged(t, r, staging)
}

func batchMessage(number int, text string) *nats.Msg {
	header := nats.Header{"Nats-Batch-Id": {"batch"}, "Nats-Batch-Sequence": {strconv.Itoa(number)}}
	return &nats.Msg{Subject: "llmbus.other.input", Header: header, Data: []byte(text)}
}

func wantUnstaged(t *testing.T, r *rig.Rig, staging string) {
	t.Helper()
	for _, path := range []string{staging, filepath.Join(r.Dir, streamDir, "batches")} {
		if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

// A full disk can leave a batch's first writes delivered, and a reboot can then take the rest away.
func TestWholeWritesOfATornBatchStay(t *testing.T) {
	r, _ := staged(t)
	js := r.Journal().Conn().JS
	for i, subject := range []string{"llmbus.a.chunk", "llmbus.b.chunk", "llmbus.c.chunk"} {
		msg := &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Batch-Id": {"torn"}, "Nats-Batch-Sequence": {strconv.Itoa(i + 1)}}}
		if i < 2 {
			r.Must(js.Conn().PublishMsg(msg))
			continue
		}
		msg.Header.Set("Nats-Batch-Commit", "1")
		_, err := js.PublishMsg(rig.Context(t), msg)
		r.Must(err)
	}
	j := afterCrash(t, r, func(block []byte) []byte { return block[:len(block)-10] })
	if state := j.Stream().CachedInfo().State; state.Msgs != 2 {
		t.Errorf("%d messages are left, want the two that were whole", state.Msgs)
	}
}
