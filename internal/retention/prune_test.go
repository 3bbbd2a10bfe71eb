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
	w := inMemory(t, mock.Stall, mock.PartialDisconnect)
	stop := w.record()
	_, err := w.session("running").Send(w.ctx, bus.Prompt("hi"))
	w.Must(err)
	w.eventually("the provider has the request", func() bool { return len(w.provider.Requests()) == 1 })
	request := bus.Prompt("hi")
	request.Deadline = time.Now().Add(time.Hour)
	_, err = w.session("s").Ask(w.ctx, request)
	w.Must(err)
	_, err = rig.JournalOf(w.client).Conn().JS.Publish(w.ctx, "llmbus.s.input", []byte("foreign"))
	w.Must(err)
	export := w.export("s")

	if report := w.prune(time.Hour); report.Pruned != 0 {
		t.Errorf("prune = %+v, want nothing that young", report)
	}
	if report := w.prune(0); report.Pruned != 1 || report.Purged != 1 || report.FreedBytes == 0 {
		t.Errorf("prune = %+v, want the idle session alone", report)
	}
	if log, stops := w.stored("llmbus.s.*"), w.stored("llmbus-stop.*"); log != 1 || stops != 0 {
		t.Errorf("%d messages and %d stop requests are left, want the tombstone alone", log, stops)
	}
	if report := w.prune(0); report.Pruned+report.Purged != 0 {
		t.Errorf("a second prune = %+v, want nothing", report)
	}
	if !bytes.Equal(w.export("s"), export) || !w.list(bus.SessionFilter{Retried: true})[0].Pruned {
		t.Error("the pruned session is not exported as before, or not listed as pruned")
	}
	if _, err := w.session("s").Ask(w.ctx, bus.Prompt("more")); !errors.Is(err, bus.ErrPruned) {
		t.Errorf("a call on it: %v, want ErrPruned", err)
	}
	child, err := w.session("s").Fork(w.ctx, bus.ForkOptions{})
	w.Must(err)
	if history, err := child.History(w.ctx); err != nil || len(history) != 2 {
		t.Errorf("its fork has %d messages (%v), want 2", len(history), err)
	}
	w.export("running")

	stop()
	if err := w.session("s").Export(w.ctx, &bytes.Buffer{}); !errors.Is(err, bus.ErrPruned) || !errors.Is(err, bus.ErrNotRunning) {
		t.Errorf("export with no recorder: %v, want both causes", err)
	}
	if _, err := w.client.Prune(w.ctx, 0); !errors.Is(err, bus.ErrNotRunning) {
		t.Errorf("prune with no recorder: %v", err)
	}
}

func TestPruneSparesWhatAConsumerHasYetToRead(t *testing.T) {
	w := inMemory(t)
	w.record()
	stream := rig.JournalOf(w.client).Stream()
	billing, err := stream.CreateConsumer(w.ctx, jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "llmbus.*.outcome"})
	w.Must(err)
	_, err = stream.CreateConsumer(w.ctx, jetstream.ConsumerConfig{Durable: "alerts", FilterSubject: "llmbus.*.retry"})
	w.Must(err)
	bill := func(session string) {
		t.Helper()
		msg, err := billing.Next(jetstream.FetchContext(w.ctx))
		w.Must(err)
		if e, err := w.client.Decode(w.ctx, msg.Data()); err != nil || e.Session != session {
			t.Fatalf("billing got %q (%v), want %s", e.Session, err, session)
		}
		w.Must(msg.DoubleAck(w.ctx))
	}
	w.ask("read", "unread")
	bill("read")
	if report := w.prune(0); report.Pruned != 2 || report.Purged != 1 || report.Spared != 1 || !slices.Equal(report.WaitingFor, []string{"billing"}) {
		t.Errorf("prune = %+v, want one session spared for billing", report)
	}
	bill("unread")
	if report := w.prune(time.Hour); report.Pruned != 0 || report.Purged != 1 || w.stored("llmbus.*.*") != 2 {
		t.Errorf("a later prune = %+v, want the job finished", report)
	}
}

func TestPruneWaitsForAnArchiveThatIsAway(t *testing.T) {
	w, away := inMemory(t), t.TempDir()
	w.record()
	w.recordIn(away)()
	w.ask("s")
	if report := w.prune(0); report.Spared != 1 || report.Purged != 0 {
		t.Errorf("prune = %+v, want the session spared", report)
	}
	w.recordIn(away)
	if report := w.prune(0); report.Purged != 1 {
		t.Errorf("a later prune = %+v, want it purged", report)
	}
	want := w.file("s")
	if w.dir = away; !bytes.Equal(w.file("s"), want) {
		t.Error("the archives differ")
	}
	// An archive that comes too late for a session must not hide the ones that have it.
	w.recordIn(t.TempDir())
	for range 10 {
		w.exact("s")
	}
}

func TestPruneReadsAFileBackFirst(t *testing.T) {
	w := inMemory(t)
	w.record()
	w.ask("s")
	w.list(bus.SessionFilter{})
	want := w.file("s")
	w.Must(os.WriteFile(w.path("s"), bytes.Replace(want, []byte("question"), []byte("QUESTION"), 1), 0o600))
	if report := w.prune(0); report.Purged != 1 || !bytes.Equal(w.export("s"), want) {
		t.Errorf("prune = %+v, and the only copy is\n%s", report, w.file("s"))
	}
}

func TestAPrunedFileMayBeMovedAwayAndBack(t *testing.T) {
	w := inMemory(t)
	w.record()
	w.ask("s")
	w.prune(0)
	want, elsewhere := w.file("s"), filepath.Join(t.TempDir(), "session.jsonl")
	w.Must(os.Rename(w.path("s"), elsewhere))
	w.prune(0)
	if usage, err := control.MeasureArchive.Ask(w.ctx, rig.JournalOf(w.client), control.AnyArchive, struct{}{}); err != nil || usage.Files != 0 {
		t.Errorf("usage = %+v (%v), want no files counted", usage, err)
	}
	if err := w.session("s").Export(w.ctx, &bytes.Buffer{}); !errors.Is(err, bus.ErrPruned) {
		t.Errorf("export without the file: %v", err)
	}
	w.Must(os.Rename(elsewhere, w.path("s")))
	if !bytes.Equal(w.export("s"), want) {
		t.Error("the export differs once the file is back")
	}
}

func TestPruneAfterPruneKeepsEveryTombstoneAndClaim(t *testing.T) {
	w := unserved(t, topology.Storage{InMemory: true})
	w.record()
	j, queue := rig.JournalOf(w.client), replayer.Queue{Route: "tape", Name: "calls", Size: 3}
	for round, prefix := range []string{"a", "b", "c"} {
		before, err := j.LastPosition(w.ctx)
		w.Must(err)
		if prefix == "c" {
			_, err := replayer.Claim(w.ctx, j, queue, "owner")
			w.Must(err)
		}
		fill(w, prefix, 20, time.Now())
		if report := w.prune(0); report.Purged != 20 || w.stored("llmbus.*.*") != 20*(round+1) || w.stored("llmbus.*.input") != 20*(round+1) {
			t.Fatalf("prune = %+v, with %d messages left", report, w.stored("llmbus.*.*"))
		}
		if info, err := j.StreamInfo(w.ctx); err != nil || info.State.FirstSeq <= before {
			t.Errorf("round %d left the stream's start where it was (%v)", round, err)
		}
	}
	if claimed, err := replayer.Claimed(w.ctx, j, queue); err != nil || claimed != 1 {
		t.Errorf("%d claims are left (%v), want 1", claimed, err)
	}
	w.exact("a000000", "b000019", "c000007")
}

func TestPruneBehindASessionThatStaysReportsItsProgress(t *testing.T) {
	w := unserved(t, topology.Storage{InMemory: true})
	w.Must(w.session("live").Record(w.ctx, "note", 1))
	fill(w, "s", 3, time.Now().Add(-2*time.Hour))
	w.record()
	var progress [][2]int
	_, err := retention.Prune(w.ctx, rig.JournalOf(w.client), time.Hour, func(purged, total int) { progress = append(progress, [2]int{purged, total}) })
	if want := [][2]int{{1, 3}, {2, 3}, {3, 3}}; err != nil || !slices.Equal(progress, want) {
		t.Errorf("progress = %v (%v), want %v", progress, err, want)
	}
	if left := w.stored("llmbus.*.*"); left != 2+3 {
		t.Errorf("%d messages are left, want the live session's two and three tombstones", left)
	}
}
