package recorder

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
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
	}
	return entries
}

func TestAnIndexFileCutAnywhereLoadsItsLastWholeCheckpoint(t *testing.T) {
	file, entries := indexFile{path: filepath.Join(t.TempDir(), "index")}, sampleEntries(2+frameEntries+1)
	if err := file.replace(entries[:2], checkpoint{1, 10}); err != nil {
		t.Fatal(err)
	}
	first := file.size
	if err := file.append(entries[2:], checkpoint{1, 20}); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		size     int64
		position uint64
		entries  int
	}{{file.size, 20, len(entries)}, {file.size - 1, 10, 2}, {first + 9, 10, 2}, {first, 10, 2}, {first - 1, 0, 0}, {3, 0, 0}} {
		if err := os.Truncate(file.path, c.size); err != nil {
			t.Fatal(err)
		}
		loaded, at, err := (&indexFile{path: file.path}).load()
		if at.Position != c.position || len(loaded) != c.entries || (err != nil) != (c.entries == 0) {
			t.Errorf("cut at %d: %d entries at position %d (%v), want %d at %d", c.size, len(loaded), at.Position, err, c.entries, c.position)
		} else if diff := cmp.Diff(entries[1], loaded[entries[1].ID]); err == nil && diff != "" {
			t.Error(diff)
		}
	}
}

func BenchmarkLoadIndex(b *testing.B) {
	const sessions = 200_000
	path := filepath.Join(b.TempDir(), "index")
	if err := (&indexFile{path: path}).replace(sampleEntries(sessions), checkpoint{}); err != nil {
		b.Fatal(err)
	}
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	var x *index
	for b.Loop() {
		entries, _, err := (&indexFile{path: path}).load()
		if err != nil {
			b.Fatal(err)
		}
		x = newIndex(entries)
	}
	b.ReportMetric((heap()-before)/float64(len(x.byAge)), "B/session")
	runtime.KeepAlive(x)
}
