package recorder

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

func sampleEntries(count int) []*entry {
	entries := make([]*entry, count)
	for i := range entries {
		at := 1_800_000_000_000 + int64(i)
		entries[i] = &entry{
			ID: events.NewID(), Size: 4000, Sum: uint32(i) << 12, Next: 24, First: uint64(8*i + 1), Last: uint64(8*i + 7),
			CreatedAt: at, UpdatedAt: at + 900, RequestedAt: at, DurationMs: 900, SlowestMs: 900, Calls: 1, State: control.SessionSucceeded,
			Usage: llm.Usage{InputTokens: 500, OutputTokens: 20}, Tags: tags("").with(tagRoute, "main").withLabels(tagLabel, events.Labels{"customer": fmt.Sprint(i % 100)}),
		}
		end := events.AttemptEnd{AttemptRef: events.AttemptRef{Route: "main", Model: "gpt-6-luna"}, Usage: &entries[i].Usage, Cost: money.Exactly(money.Picodollars(6e7))}
		entries[i].count(at+900, &end, nil, endsAttempt|endsCall)
	}
	return entries
}

func TestADamagedIndexIsAnErrorAndNoCrash(t *testing.T) {
	dir, entries := t.TempDir(), sampleEntries(2000)
	if err := errors.Join(rewriteIndex(dir, entries[:2], checkpoint{Position: 10}), updateIndex(dir, entries[2:], checkpoint{Position: 20})); err != nil {
		t.Fatal(err)
	}
	loaded, at, err := loadIndex(dir)
	if diff := cmp.Diff(entries[1], loaded[entries[1].ID]); err != nil || at.Position != 20 || len(loaded) != len(entries) || diff != "" {
		t.Fatalf("%d entries at position %d: %v %s", len(loaded), at.Position, err, diff)
	}
	path := filepath.Join(dir, indexName)
	whole, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	pages := 8 * os.Getpagesize()
	for name, damaged := range map[string][]byte{
		"empty": nil, "cut in its header": whole[:100], "cut short": whole[:pages],
		"zeroed": slices.Concat(whole[:pages], make([]byte, len(whole)-pages)),
	} {
		path := filepath.Join(t.TempDir(), indexName)
		if err := os.WriteFile(path, damaged, fileMode); err != nil {
			t.Fatal(err)
		}
		if _, _, err := loadIndex(filepath.Dir(path)); err == nil {
			t.Errorf("%s: it loaded", name)
		}
		if err := updateIndex(filepath.Dir(path), entries, at); !errors.Is(err, errIndexDamaged) {
			t.Errorf("%s: an update gave %v", name, err)
		}
	}
}

func BenchmarkLoadIndex(b *testing.B) {
	const sessions = 200_000
	dir := b.TempDir()
	if err := rewriteIndex(dir, sampleEntries(sessions), checkpoint{}); err != nil {
		b.Fatal(err)
	}
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools take two
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	var x *index
	for b.Loop() {
		entries, _, err := loadIndex(dir)
		if err != nil {
			b.Fatal(err)
		}
		x = newIndex(entries)
	}
	b.ReportMetric((heap()-before)/float64(len(x.byAge)), "B/session")
	runtime.KeepAlive(x)
}
