package retention_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// begin stores a session that has only its header.
func begin(w *rig.Store, age time.Duration, header events.Header) {
	w.T.Helper()
	at := time.Now().Add(-age)
	header.Version, header.CreatedAt = events.FormatVersion, at.UnixMilli()
	_, err := rig.JournalOf(w.Bus).Update(w.Ctx, header.ID, func(*events.State) ([]events.Event, error) {
		return []events.Event{{Time: at, Data: &header}}, nil
	})
	w.Must(err)
}

func TestDeleteListsNoChildOfAnEarlierSessionWithTheID(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	begin(w, time.Hour, events.Header{ID: "of-the-earlier", ParentSession: "s", ParentToolCall: "k"})
	begin(w, 0, events.Header{ID: "s"})
	begin(w, 0, events.Header{ID: "own", ParentSession: "s", ParentToolCall: "k"})
	if report, err := w.Session("s").Delete(w.Ctx); err != nil || !slices.Equal(report.SubAgents, []string{"own"}) {
		t.Errorf("delete = %+v, %v", report, err)
	}
}

func TestDeleteByAgeListsNoUnrelatedSession(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	begin(w, 2*time.Hour, events.Header{ID: "old"})
	begin(w, 0, events.Header{ID: "unrelated"})
	spy := w.Conn()
	var listed atomic.Bool
	replies, err := spy.Subscribe(nats.InboxPrefix+">", func(msg *nats.Msg) {
		if strings.Contains(string(msg.Data), `"sessions":[{"id":"unrelated"`) {
			listed.Store(true)
		}
	})
	w.Must(err)
	w.Must(spy.Flush())
	report, err := w.Bus.Delete(w.Ctx, bus.Selection{OlderThan: time.Hour})
	w.Must(replies.Drain())
	w.Eventually("the replies are read", func() bool { return !replies.IsValid() })
	if err != nil || len(report.Deleted) != 1 || listed.Load() {
		t.Errorf("delete = %+v, %v; the unrelated session was listed: %v", report, err, listed.Load())
	}
}
