package recorder_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-json"
	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// brief is a row as "values: calls, money".
func brief(w *rig.Store, filter bus.SessionFilter, by ...string) (lines []string) {
	w.T.Helper()
	rows, err := w.Bus.Usage(w.Ctx, bus.UsageQuery{Filter: filter, By: by})
	w.Must(err)
	for _, row := range rows {
		var values []string
		for _, key := range by {
			text, _ := json.Marshal(row.Keys[key])
			values = append(values, strings.Trim(string(text), `"`))
		}
		lines = append(lines, fmt.Sprintf("%s: %d, %s+%d", strings.Join(values, " "), row.Calls, row.Cost().USD, row.CostUnknown))
	}
	return lines
}

func TestUsage(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	stop := w.Record()
	midnight := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	before, after := midnight.Add(-time.Millisecond), midnight.Add(61*time.Minute)
	acme := events.Header{ID: "acme", Labels: events.Labels{"customer": "acme", "day": "one"}, Client: "support"}
	w.Must(errors.Join(
		w.StoreCall(acme, before, nil, rig.Try{Route: "main", Cost: "0.1", FirstChunkMs: 100}),
		w.StoreCall(acme, midnight, nil, rig.Try{Route: "main", Cost: "0.2", Code: llm.CodeServer, FirstChunkMs: 200}, rig.Try{Route: "backup", Cost: "0.000000000001", FirstChunkMs: 900}),
		w.StoreCall(acme, after, events.Labels{"customer": "zeta"}, rig.Try{Route: "main", Cost: "5", FirstChunkMs: 300}),
		w.StoreCall(events.Header{ID: "bare"}, after, nil, rig.Try{Route: "main", Code: llm.CodeAuth, FirstChunkMs: 400}),
		w.StoreCall(events.Header{ID: "empty"}, after, events.Labels{"customer": ""}, rig.Try{Route: "backup", Cost: "0"}),
	))
	_, err := w.Session("acme").Fork(w.Ctx, bus.ForkOptions{ID: "fork"})
	w.Must(err)

	check := func(stage string) {
		for _, c := range []struct {
			filter bus.SessionFilter
			by     []string
			want   []string
		}{
			{want: []string{": 5, 5.300000000001+1"}},
			{by: []string{"customer"}, want: []string{": 1, 0+0", "acme: 2, 0.300000000001+0", "zeta: 1, 5+0", "null: 1, 0+1"}},
			{by: []string{"day", "route"}, want: []string{"2026-02-28 main: 1, 0.1+0", "2026-03-01 backup: 2, 0.000000000001+0", "2026-03-01 main: 2, 5.2+1"}},
			{by: []string{"month", "label:day"}, want: []string{"2026-02 one: 1, 0.1+0", "2026-03 one: 2, 5.200000000001+0", "2026-03 null: 2, 0+1"}},
			{bus.SessionFilter{Since: midnight, Route: "main"}, []string{"hour"}, []string{"2026-03-01T00:00:00Z: 0, 0.2+0", "2026-03-01T01:00:00Z: 2, 5+1"}},
			{bus.SessionFilter{Until: before}, []string{"minute", "model"}, []string{"2026-02-28T23:59:00Z vendor/main: 1, 0.1+0"}},
			{filter: bus.SessionFilter{Labels: events.Labels{"customer": "acme"}}, want: []string{": 2, 0.300000000001+0"}},
			{filter: bus.SessionFilter{Route: "backup/vendor/backup"}, want: []string{": 2, 0.000000000001+0"}},
			{filter: bus.SessionFilter{Client: "support"}, want: []string{": 3, 5.300000000001+0"}},
			{filter: bus.SessionFilter{Client: "other"}, want: []string{": 0, 0+0"}},
			{filter: bus.SessionFilter{Client: "other"}, by: []string{"customer"}},
		} {
			if diff := cmp.Diff(c.want, brief(w, c.filter, c.by...)); diff != "" {
				t.Errorf("%s, by %v with %+v:\n%s", stage, c.by, c.filter, diff)
			}
		}
		rows, err := w.Bus.Usage(w.Ctx, bus.UsageQuery{By: []string{"team"}})
		w.Must(err)
		const want = `[{"team":null,"calls":5,"failedCalls":1,"attempts":6,"retries":1,"failures":{"AUTH":1},"attemptFailures":{"AUTH":1,"SERVER":1},` +
			`"inputTokens":60,"outputTokens":12,"costUsd":5.300000000001,"costUnknown":1,"firstChunkMs":{"p50":200,"p95":900,"max":900}}]`
		if got, _ := json.Marshal(rows); string(got) != want {
			t.Errorf("%s: %s", stage, got)
		}
		var listed money.Total
		for _, s := range w.List(bus.SessionFilter{}) {
			listed = listed.Add(s.Cost())
		}
		if listed != rows[0].Cost() {
			t.Errorf("%s: the sessions add up to %v", stage, listed)
		}
	}
	check("as recorded")
	w.Prune(0)
	stop()
	stop = w.Record()
	check("pruned and restarted")
	stop()
	w.Must(os.Remove(filepath.Join(w.Data, "recorder", string(w.Namespace), "index.db")))
	w.Record()
	check("rebuilt")

	_, err = w.Session("acme").Delete(w.Ctx)
	w.Must(err)
	if diff := cmp.Diff([]string{": 1, 0+0", "null: 1, 0+1"}, brief(w, bus.SessionFilter{}, "customer")); diff != "" {
		t.Errorf("after a delete:\n%s", diff)
	}
	for _, bad := range []bus.UsageQuery{
		{By: []string{""}}, {By: []string{"label:"}}, {By: []string{"calls"}}, {By: []string{"day", "day"}}, {By: strings.Split("abcdefghi", "")},
		{Filter: bus.SessionFilter{Grep: "a"}}, {Filter: bus.SessionFilter{SlowerThan: -1}},
	} {
		if _, err := w.Bus.Usage(w.Ctx, bad); !errors.Is(err, bus.ErrInvalid) {
			t.Errorf("%+v: %v", bad, err)
		}
	}
}

func TestUsageTakesSeveralMessages(t *testing.T) {
	t.Parallel()
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Record()
	const calls = 120
	keys := strings.Split("abcdefgh", "")
	for i := range calls {
		labels := events.Labels{}
		for _, key := range keys {
			labels[key] = fmt.Sprintf("%03d", i) + strings.Repeat("\x00", 250)
		}
		w.Must(w.StoreCall(events.Header{ID: fmt.Sprint("s", i)}, time.Now(), labels, rig.Try{Route: "main", Cost: "1"}))
	}
	rows, err := w.Bus.Usage(w.Ctx, bus.UsageQuery{By: keys})
	if err != nil || len(rows) != calls {
		t.Fatalf("%d rows: %v", len(rows), err)
	}
	for i, row := range rows {
		if !strings.HasPrefix(*row.Keys["h"], fmt.Sprintf("%03d", i)) || row.Calls != 1 {
			t.Errorf("row %d is %+v", i, row)
		}
	}
}

// BenchmarkUsage's unit is one session of one call, from the last 30 days. Give the count: -benchtime 100000x.
func BenchmarkUsage(b *testing.B) {
	w := rig.Unserved(b, topology.Storage{InMemory: true})
	w.Ctx = b.Context()
	var fill errgroup.Group
	fill.SetLimit(256)
	for i := range b.N {
		fill.Go(func() error {
			id, at := fmt.Sprint("s", i), time.Now().Add(-30*24*time.Hour/time.Duration(b.N)*time.Duration(b.N-i))
			header := events.Header{ID: id, Labels: events.Labels{"customer": fmt.Sprint(i % 100), "team": "a", "user": id}}
			return w.StoreCall(header, at, nil, rig.Try{Route: fmt.Sprint("r", i%3), Cost: "0.0123", FirstChunkMs: i % 1000})
		})
	}
	w.Must(fill.Wait())
	w.Record()
	catchUp(w)
	b.ResetTimer()
	for _, by := range [][]string{{"customer"}, {"day", "route", "model"}, {"hour", "route"}, {"user"}} {
		start := time.Now()
		rows, err := w.Bus.Usage(w.Ctx, bus.UsageQuery{By: by, Filter: bus.SessionFilter{Labels: events.Labels{"team": "a"}}})
		b.ReportMetric(float64(time.Since(start).Milliseconds()), "ms-by-"+by[0])
		calls := 0
		for _, row := range rows {
			calls += row.Calls
		}
		if err != nil || calls != b.N {
			b.Errorf("by %v: %d calls: %v", by, calls, err)
		}
	}
	b.StopTimer()
}
