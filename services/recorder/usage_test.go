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

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/assembler"
	"github.com/llmbus/llmbus/services/retrier"
)

// try is an attempt of 10 tokens in and 2 out. It succeeds unless it has a code, and an empty cost is unknown.
type try struct {
	route, cost  string
	code         llm.Code
	firstChunkMs int
}

// storeCall stores a whole call at a time of the test's choice. Each attempt but the last falls back to the next.
func storeCall(w *rig.Store, header events.Header, at time.Time, labels events.Labels, tries ...try) error {
	header.Version, header.CreatedAt = events.FormatVersion, at.UnixMilli()
	var err error
	step := func(next func(*events.State) []events.Data) {
		_, failed := rig.JournalOf(w.Bus).Update(w.Ctx, header.ID, func(s *events.State) ([]events.Event, error) {
			log := journal.Data(next(s)...)
			for i := range log {
				log[i].Time = at
			}
			return log, nil
		})
		err = errors.Join(err, failed)
	}
	step(func(s *events.State) (log []events.Data) {
		if s.Header == nil {
			log = append(log, &header)
		}
		request := &events.Request{CallRef: events.CallRef{CallID: events.NewID(), Turn: 1, Step: 1}, Labels: labels}
		return append(log, new(events.UserMessage(llm.User(llm.Text("a question")))), request)
	})
	for i, t := range tries {
		step(func(s *events.State) []events.Data {
			ref := events.AttemptRef{CallRef: s.Call.Request.CallRef, Attempt: i + 1, Route: t.route, Model: "vendor/" + t.route}
			attempt := &events.Attempt{AttemptRef: ref, Policy: retry.Policy{Mode: "normal"}}
			if i+1 < len(tries) {
				attempt.Fallback = []string{tries[i+1].route}
			}
			finish := llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}}
			if t.code != "" {
				finish = llm.FailedChunk(llm.Failf(t.code, "no"))
			}
			if t.cost != "" {
				finish.Cost = money.Exactly(money.MustParse(t.cost))
			}
			ms := int64(t.firstChunkMs)
			return []events.Data{attempt, &events.Run{Turn: 1, Step: 1, Attempt: i + 1, OffsetsMs: []int64{ms, ms, ms}, Chunks: []llm.Chunk{
				{Type: llm.ChunkTextDelta, Text: "a"}, {Type: llm.ChunkUsage, Usage: &llm.Usage{InputTokens: 10, OutputTokens: 2}}, finish,
			}}}
		})
		step(assembler.Decide)
		if t.code != "" {
			step(func(s *events.State) []events.Data { return retrier.Decide(s, 0) })
			step(retrier.Resume)
		}
	}
	return err
}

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
		storeCall(w, acme, before, nil, try{"main", "0.1", "", 100}),
		storeCall(w, acme, midnight, nil, try{"main", "0.2", llm.CodeServer, 200}, try{"backup", "0.000000000001", "", 900}),
		storeCall(w, acme, after, events.Labels{"customer": "zeta"}, try{"main", "5", "", 300}),
		storeCall(w, events.Header{ID: "bare"}, after, nil, try{"main", "", llm.CodeAuth, 400}),
		storeCall(w, events.Header{ID: "empty"}, after, events.Labels{"customer": ""}, try{"backup", "0", "", 0}),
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
		w.Must(storeCall(w, events.Header{ID: fmt.Sprint("s", i)}, time.Now(), labels, try{route: "main", cost: "1"}))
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
			return storeCall(w, header, at, nil, try{route: fmt.Sprint("r", i%3), cost: "0.0123", firstChunkMs: i % 1000})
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
