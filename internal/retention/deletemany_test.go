package retention_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func sorted(ids []string) []string { return slices.Sorted(slices.Values(ids)) }

func wantSessions(w *rig.Store, want ...string) {
	w.T.Helper()
	if got := sorted(w.IDs(bus.SessionFilter{})); !slices.Equal(got, want) {
		w.T.Errorf("sessions = %v, want %v", got, want)
	}
}

func TestDeleteByLabelTakesForksOnRequest(t *testing.T) {
	t.Parallel()
	w, acme := rig.InMemory(t), map[string]string{"customer": "acme"}
	w.Record()
	w.Ask("other", "by-call")
	labelled, err := w.Bus.Session("by-session", acme)
	w.Must(err)
	rig.Ask(t, labelled, "hello")
	request := bus.Prompt("hello")
	request.Labels = acme
	_, err = w.Session("by-call").Ask(w.Ctx, request)
	w.Must(err)
	for _, pair := range [][2]string{{"by-call", "fork"}, {"fork", "grandchild"}} {
		_, err := w.Session(pair[0]).Fork(w.Ctx, bus.ForkOptions{ID: pair[1]})
		w.Must(err)
	}

	report, err := w.Bus.Delete(w.Ctx, bus.Selection{Labels: acme, DryRun: true})
	if err != nil || !slices.Equal(sorted(report.Deleted), []string{"by-call", "by-session"}) || !slices.Equal(sorted(report.Copies), []string{"fork", "grandchild"}) {
		t.Errorf("a dry run = %+v, %v", report, err)
	}
	wantSessions(w, "by-call", "by-session", "fork", "grandchild", "other")

	report, err = w.Bus.Delete(w.Ctx, bus.Selection{Labels: acme, Forks: true})
	if err != nil || len(report.Deleted) != 4 || len(report.Copies)+len(report.Spared) > 0 {
		t.Errorf("delete = %+v, %v", report, err)
	}
	wantSessions(w, "other")
	for _, id := range report.Deleted {
		if _, err := os.Stat(w.Path(id)); err == nil || w.Stored("llmbus."+id+".*") > 0 {
			t.Errorf("%s still has a file or messages", id)
		}
	}
	w.Exact("other")

	if _, err := w.Bus.Delete(w.Ctx, bus.Selection{Forks: true}); !errors.Is(err, bus.ErrInvalid) {
		t.Errorf("a selection of nothing: %v", err)
	}
	if _, err := w.Bus.Delete(w.Ctx, bus.Selection{Session: "fork"}); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("a session that is gone: %v", err)
	}
}

func TestDeleteByAgeSparesWorkUnderWay(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{})
	w.Record()
	w.Fill("old", 3, time.Now().Add(-2*time.Hour))
	w.Prune(time.Hour)
	w.Fill("unpruned", 2, time.Now().Add(-2*time.Hour))
	w.Fill("young", 1, time.Now())
	rig.Send(t, w.Session("queued-call"), rig.Queued("hello"))
	_, err := w.Session("queued-run").Start(w.Ctx, "desk", bus.Prompt("hello"))
	w.Must(err)

	report, err := w.Bus.Delete(w.Ctx, bus.Selection{OlderThan: time.Hour})
	if err != nil || len(report.Deleted) != 5 {
		t.Errorf("delete = %+v, %v", report, err)
	}
	wantSessions(w, "queued-call", "queued-run", "young000000")
	if n := w.Stored("llmbus.old000000.*") + w.Stored("llmbus.unpruned000000.*"); n != 0 {
		t.Errorf("%d of their messages are left", n)
	}

	w.Eventually("only work under way is left", func() bool {
		report, err = w.Bus.Delete(w.Ctx, bus.Selection{OlderThan: time.Nanosecond})
		w.Must(err)
		return len(w.IDs(bus.SessionFilter{})) == 2
	})
	if !slices.Equal(sorted(report.Spared), []string{"queued-call", "queued-run"}) {
		t.Errorf("spared = %v", report.Spared)
	}
	w.Exact("queued-call", "queued-run")
}

// The archive's list can be out of date by the time that a session's turn comes.
func TestDeleteByAgeSparesASessionThatIsUsedMeanwhile(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{})
	w.Record()
	w.Fill("first", 16, time.Now().Add(-2*time.Hour))
	w.Fill("last", 1, time.Now().Add(-3*time.Hour))
	useLast := sync.OnceFunc(func() { rig.Send(t, w.Session("last000000"), rig.Queued("hello again")) })
	report, err := retention.DeleteMany(w.Ctx, rig.JournalOf(w.Bus), retention.Selection{OlderThan: time.Hour}, func(int, int) { useLast() })
	if err != nil || len(report.Deleted) != 16 || !slices.Equal(report.Spared, []string{"last000000"}) {
		t.Errorf("delete = %+v, %v", report, err)
	}
	w.Exact("last000000")
}

func TestDeleteOfManyFindsAnObjectThatIsStoredMeanwhile(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	w.Fill("first", 16, time.Now().Add(-2*time.Hour))
	w.Fill("last", 1, time.Now().Add(-3*time.Hour))
	j := rig.JournalOf(w.Bus)
	store, err := j.Conn().JS.ObjectStore(w.Ctx, j.Names().Objects())
	w.Must(err)
	put := func(session string) {
		if _, err := store.PutString(w.Ctx, session+"/object", "text"); err != nil {
			t.Error(err)
		}
	}
	put("first000003")
	put("other")
	putLast := sync.OnceFunc(func() { put("last000000") })
	_, err = retention.DeleteMany(w.Ctx, j, retention.Selection{OlderThan: time.Hour}, func(int, int) { putLast() })
	if left := objects(w); err != nil || !slices.Equal(left, []string{"other"}) {
		t.Errorf("the objects of %v are left: %v", left, err)
	}
}

func TestSeveralProcessesEnforceOnePolicy(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{})
	w.Record()
	w.Fill("expired", 12, time.Now().Add(-2*time.Hour))
	w.Fill("idle", 2, time.Now().Add(-time.Minute))
	_, err := w.Session("waiting").Start(w.Ctx, "desk", bus.Prompt("hello"))
	w.Must(err)
	helper := events.Header{ID: "helper", ParentSession: "waiting", ParentToolCall: "call"}
	w.Must(w.StoreCall(helper, time.Now().Add(-time.Second), nil, rig.Try{Route: "main"}))
	ctx, stop := context.WithCancel(w.Ctx)
	var enforcing sync.WaitGroup
	for range 3 {
		j := w.Journal()
		enforcing.Go(func() {
			retention.Enforce(ctx, j, func() retention.Policy { return retention.Policy{Prune: time.Millisecond, Delete: time.Hour} })
		})
	}
	w.Eventually("the policy holds", func() bool {
		return len(w.IDs(bus.SessionFilter{})) == 4 && w.Stored("llmbus.idle000000.*") == 1 && w.Stored("llmbus.expired000000.*") == 0
	})
	stop()
	enforcing.Wait()
	for _, s := range w.List(bus.SessionFilter{}) {
		if s.Pruned == (s.ID == "waiting" || s.ID == "helper") {
			t.Errorf("%s: pruned is %t", s.ID, s.Pruned)
		}
	}
	w.Exact("helper", "idle000000", "idle000001", "waiting")
}
