package recorder_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

func TestASummaryAddsUpItsLog(t *testing.T) {
	w := rig.InMemory(t, mock.Empty, mock.Success, mock.AuthError)
	w.Record()
	s, err := w.Bus.Session("s", map[string]string{"team": "a=b,c"})
	w.Must(err)
	_, err = s.Ask(w.Ctx, bus.Prompt("first"))
	w.Must(err)
	second := bus.Prompt("second")
	second.Route = "other"
	if _, err := s.Ask(w.Ctx, second); err == nil {
		t.Fatal("the second call did not fail")
	}
	got := w.List(bus.SessionFilter{})

	want := bus.Summary{
		ID: "s", State: control.SessionFailed, Failure: llm.CodeAuth, Labels: events.Labels{"team": "a=b,c"},
		Routes: []string{"main", "other"}, Calls: 2, FailedCalls: 1, Retries: 1, Bill: money.Bill{CostUnknown: 2},
	}
	var requested, wasted int64
	for e, err := range s.Events(w.Ctx) {
		w.Must(err)
		switch d := e.Data.(type) {
		case *events.Header:
			want.CreatedAt = d.CreatedAt
		case *events.Request:
			requested = e.Time.UnixMilli()
		case *events.RequestError:
			if d.Usage != nil {
				want.Usage, wasted = want.Usage.Add(*d.Usage), wasted+int64(d.Usage.InputTokens)
			}
		case *events.Message:
			want.Usage = want.Usage.Add(*d.Usage)
		}
		if want.UpdatedAt = e.Time.UnixMilli(); e.Type().Kind() == events.KindOutcome {
			want.DurationMs, want.SlowestMs = want.DurationMs+want.UpdatedAt-requested, max(want.SlowestMs, want.UpdatedAt-requested)
		}
	}
	want.TotalMs = want.DurationMs
	if diff := cmp.Diff([]bus.Summary{want}, got); diff != "" || wasted == 0 {
		t.Errorf("with %d tokens in failed attempts:\n%s", wasted, diff)
	}
}

func TestFilters(t *testing.T) {
	w := rig.InMemory(t, mock.ServerError, mock.Success, mock.AuthError, mock.Success, mock.Stall)
	w.Record()
	w.Ask("1-retried")
	_, _ = w.Session("2-failed").Ask(w.Ctx, bus.Prompt("hi"))
	labelled, err := w.Bus.Session("3-labelled", map[string]string{"team": "a"})
	w.Must(err)
	request := bus.Prompt("hi")
	request.Route, request.Labels = "other", map[string]string{"job": "7"}
	_, err = labelled.Ask(w.Ctx, request)
	w.Must(err)
	_, err = w.Session("4-running").Send(w.Ctx, bus.Prompt("hi"))
	w.Must(err)
	_, err = rig.JournalOf(w.Bus).Update(w.Ctx, "0-old", func(*events.State) ([]events.Event, error) {
		at := time.Now().Add(-48 * time.Hour)
		return []events.Event{{Time: at, Data: &events.Header{Version: events.FormatVersion, ID: "0-old", CreatedAt: at.UnixMilli()}}}, nil
	})
	w.Must(err)

	yesterday := time.Now().Add(-24 * time.Hour)
	for name, c := range map[string]struct {
		filter bus.SessionFilter
		want   string
	}{
		"all":           {bus.SessionFilter{}, "4-running 3-labelled 2-failed 1-retried 0-old"},
		"limit":         {bus.SessionFilter{Limit: 2}, "4-running 3-labelled"},
		"failed":        {bus.SessionFilter{Failed: true}, "2-failed"},
		"retried":       {bus.SessionFilter{Retried: true, Limit: 1}, "1-retried"},
		"route":         {bus.SessionFilter{Route: "other"}, "3-labelled"},
		"part of route": {bus.SessionFilter{Route: "oth"}, ""},
		"both labels":   {bus.SessionFilter{Labels: map[string]string{"team": "a", "job": "7"}}, "3-labelled"},
		"one label off": {bus.SessionFilter{Labels: map[string]string{"team": "a", "job": ""}}, ""},
		"since":         {bus.SessionFilter{Since: yesterday}, "4-running 3-labelled 2-failed 1-retried"},
		"until":         {bus.SessionFilter{Until: yesterday}, "0-old"},
		"slower":        {bus.SessionFilter{SlowerThan: time.Hour}, ""},
	} {
		if diff := cmp.Diff(strings.Fields(c.want), w.IDs(c.filter), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	all := w.List(bus.SessionFilter{})
	if all[0].State != control.SessionRunning || all[4].State != control.SessionIdle {
		t.Errorf("states = %s and %s, want running and idle", all[0].State, all[4].State)
	}
	slowest := time.Duration(max(all[1].SlowestMs, all[2].SlowestMs, all[3].SlowestMs)) * time.Millisecond
	w.Eventually("the running call is the slowest", func() bool {
		return slices.Equal(w.IDs(bus.SessionFilter{SlowerThan: slowest}), []string{"4-running"})
	})
}

func TestAListTakesSeveralMessages(t *testing.T) {
	const count = 1900
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Fill("s", count, time.Now())
	w.Record()
	w.Eventually("all are listed", func() bool { return len(w.IDs(bus.SessionFilter{})) == count })
	if page, err := control.ListSessions.Ask(w.Ctx, rig.JournalOf(w.Bus), control.AnyArchive, control.ListRequest{}); err != nil || page.Next.ID == "" {
		t.Fatalf("one page held all (%v)", err)
	}
	ids := w.IDs(bus.SessionFilter{Limit: count - 1})
	if slices.Reverse(ids); len(slices.Compact(ids)) != count-1 || !slices.IsSorted(ids) || ids[0] != "s000001" {
		t.Errorf("got %d sessions from %s on, want all but the oldest, in order", len(ids), ids[0])
	}
}

func TestListingSaysThatNoRecorderRuns(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	var err error
	for _, err = range w.Bus.Sessions(w.Ctx, bus.SessionFilter{}) {
		continue
	}
	if !errors.Is(err, bus.ErrNotRunning) {
		t.Errorf("err = %v, want ErrNotRunning", err)
	}
}
