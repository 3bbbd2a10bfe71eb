package retention_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/replayer"
)

func TestAPrunedSessionLivesOnInItsFile(t *testing.T) {
	w := rig.InMemory(t, mock.Stall, mock.PartialDisconnect)
	stop := w.Record()
	_, err := w.Session("running").Send(w.Ctx, bus.Prompt("hi"))
	w.Must(err)
	w.Eventually("the provider has the request", func() bool { return len(w.Provider.Requests()) == 1 })
	request := bus.Prompt("hi")
	request.Deadline = time.Now().Add(time.Hour)
	_, err = w.Session("s").Ask(w.Ctx, request)
	w.Must(err)
	_, err = rig.JournalOf(w.Bus).Conn().JS.Publish(w.Ctx, "llmbus.s.input", []byte("foreign"))
	w.Must(err)
	export := w.Export("s")

	if report := w.Prune(time.Hour); report.Pruned != 0 {
		t.Errorf("prune = %+v, want nothing that young", report)
	}
	if report := w.Prune(0); report.Pruned != 1 || report.Purged != 1 || report.FreedBytes == 0 {
		t.Errorf("prune = %+v, want the idle session alone", report)
	}
	if log, stops := w.Stored("llmbus.s.*"), w.Stored("llmbus-stop.*"); log != 1 || stops != 0 {
		t.Errorf("%d messages and %d stop requests are left, want the tombstone alone", log, stops)
	}
	if report := w.Prune(0); report.Pruned+report.Purged != 0 {
		t.Errorf("a second prune = %+v, want nothing", report)
	}
	if !bytes.Equal(w.Export("s"), export) || !w.List(bus.SessionFilter{Retried: true})[0].Pruned {
		t.Error("the pruned session is not exported as before, or not listed as pruned")
	}
	if _, err := w.Session("s").Ask(w.Ctx, bus.Prompt("more")); !errors.Is(err, bus.ErrPruned) {
		t.Errorf("a call on it: %v, want ErrPruned", err)
	}
	child, err := w.Session("s").Fork(w.Ctx, bus.ForkOptions{})
	w.Must(err)
	if history, err := child.History(w.Ctx); err != nil || len(history) != 2 {
		t.Errorf("its fork has %d messages (%v), want 2", len(history), err)
	}
	w.Export("running")

	stop()
	if err := w.Session("s").Export(w.Ctx, &bytes.Buffer{}); !errors.Is(err, bus.ErrPruned) || !errors.Is(err, bus.ErrNotRunning) {
		t.Errorf("export with no recorder: %v, want both causes", err)
	}
	if _, err := w.Bus.Prune(w.Ctx, 0); !errors.Is(err, bus.ErrNotRunning) {
		t.Errorf("prune with no recorder: %v", err)
	}
}

func TestPruneSparesWhatAConsumerHasYetToRead(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()
	stream := rig.JournalOf(w.Bus).Stream()
	billing, err := stream.CreateConsumer(w.Ctx, jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "llmbus.*.outcome"})
	w.Must(err)
	_, err = stream.CreateConsumer(w.Ctx, jetstream.ConsumerConfig{Durable: "alerts", FilterSubject: "llmbus.*.retry"})
	w.Must(err)
	bill := func(session string) {
		t.Helper()
		msg, err := billing.Next(jetstream.FetchContext(w.Ctx))
		w.Must(err)
		if e, err := w.Bus.Decode(w.Ctx, msg.Data()); err != nil || e.Session != session {
			t.Fatalf("billing got %q (%v), want %s", e.Session, err, session)
		}
		w.Must(msg.DoubleAck(w.Ctx))
	}
	w.Ask("read", "unread")
	bill("read")
	if report := w.Prune(0); report.Pruned != 2 || report.Purged != 1 || report.Spared != 1 || !slices.Equal(report.WaitingFor, []string{"billing"}) {
		t.Errorf("prune = %+v, want one session spared for billing", report)
	}
	bill("unread")
	if report := w.Prune(time.Hour); report.Pruned != 0 || report.Purged != 1 || w.Stored("llmbus.*.*") != 2 {
		t.Errorf("a later prune = %+v, want the job finished", report)
	}
}

func TestPruneWaitsForAnArchiveThatIsAway(t *testing.T) {
	w, away := rig.InMemory(t), t.TempDir()
	w.Record()
	w.RecordIn(away)()
	w.Ask("s")
	if report := w.Prune(0); report.Spared != 1 || report.Purged != 0 {
		t.Errorf("prune = %+v, want the session spared", report)
	}
	w.RecordIn(away)
	if report := w.Prune(0); report.Purged != 1 {
		t.Errorf("a later prune = %+v, want it purged", report)
	}
	want := w.File("s")
	if w.Data = away; !bytes.Equal(w.File("s"), want) {
		t.Error("the archives differ")
	}
	// An archive that comes too late for a session must not hide the ones that have it.
	w.RecordIn(t.TempDir())
	for range 10 {
		w.Exact("s")
	}
}

func TestPruneReadsAFileBackFirst(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()
	w.Ask("s")
	w.List(bus.SessionFilter{})
	want := w.File("s")
	w.Must(os.WriteFile(w.Path("s"), bytes.Replace(w.Raw("s"), []byte("question"), []byte("QUESTION"), 1), 0o600))
	if report := w.Prune(0); report.Purged != 1 || !bytes.Equal(w.Export("s"), want) {
		t.Errorf("prune = %+v, and the only copy is\n%s", report, w.File("s"))
	}
}

func TestAPrunedFileMayBeMovedAwayAndBack(t *testing.T) {
	w := rig.InMemory(t)
	w.Record()
	w.Ask("s")
	w.Prune(0)
	want, elsewhere := w.File("s"), filepath.Join(t.TempDir(), "session.jsonl")
	w.Must(os.Rename(w.Path("s"), elsewhere))
	w.Prune(0)
	if usage, err := control.MeasureArchive.Ask(w.Ctx, rig.JournalOf(w.Bus), control.AnyArchive, struct{}{}); err != nil || usage.Files != 0 {
		t.Errorf("usage = %+v (%v), want no files counted", usage, err)
	}
	if err := w.Session("s").Export(w.Ctx, &bytes.Buffer{}); !errors.Is(err, bus.ErrPruned) {
		t.Errorf("export without the file: %v", err)
	}
	w.Must(os.Rename(elsewhere, w.Path("s")))
	if !bytes.Equal(w.Export("s"), want) {
		t.Error("the export differs once the file is back")
	}
}

func TestPruneAfterPruneKeepsEveryTombstoneAndClaim(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	j, queue := rig.JournalOf(w.Bus), replayer.Queue{Route: "tape", Name: "calls", Size: 3}
	for round, prefix := range []string{"a", "b", "c"} {
		before, err := j.LastPosition(w.Ctx)
		w.Must(err)
		if prefix == "c" {
			_, err := replayer.Claim(w.Ctx, j, queue, "owner")
			w.Must(err)
		}
		w.Fill(prefix, 20, time.Now())
		if report := w.Prune(0); report.Purged != 20 || w.Stored("llmbus.*.*") != 20*(round+1) || w.Stored("llmbus.*.input") != 20*(round+1) {
			t.Fatalf("prune = %+v, with %d messages left", report, w.Stored("llmbus.*.*"))
		}
		if info, err := j.StreamInfo(w.Ctx); err != nil || info.State.FirstSeq <= before {
			t.Errorf("round %d left the stream's start where it was (%v)", round, err)
		}
	}
	if claimed, err := replayer.Claimed(w.Ctx, j, queue); err != nil || claimed != 1 {
		t.Errorf("%d claims are left (%v), want 1", claimed, err)
	}
	w.Exact("a000000", "b000019", "c000007")
}

func TestPruneBehindASessionThatStaysReportsItsProgress(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Must(w.Session("live").Record(w.Ctx, "note", 1))
	w.Fill("s", 3, time.Now().Add(-2*time.Hour))
	w.Record()
	var progress [][2]int
	_, err := retention.Prune(w.Ctx, rig.JournalOf(w.Bus), time.Hour, func(purged, total int) { progress = append(progress, [2]int{purged, total}) })
	if want := [][2]int{{1, 3}, {2, 3}, {3, 3}}; err != nil || !slices.Equal(progress, want) {
		t.Errorf("progress = %v (%v), want %v", progress, err, want)
	}
	if left := w.Stored("llmbus.*.*"); left != 2+3 {
		t.Errorf("%d messages are left, want the live session's two and three tombstones", left)
	}
}
