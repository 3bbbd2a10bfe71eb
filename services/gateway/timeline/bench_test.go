package timeline_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

var sessions = flag.Int("sessions", 1000, "how many sessions BenchmarkOpen stores")

// fillWithFiles records a few hundred sessions of one call, and copies their files under other ids. The next recorder indexes them all.
func fillWithFiles(store *rig.Store) {
	originals := min(*sessions, 300)
	id := func(i int) string { return fmt.Sprintf("s%07d", i) }
	for i := range originals {
		header := events.Header{ID: id(i), Labels: events.Labels{"customer": fmt.Sprint(i % 100)}}
		at := time.Now().Add(-time.Duration(i) * 8 * time.Second)
		store.Must(store.StoreCall(header, at, nil, rig.Try{Route: fmt.Sprint("r", i%3), Cost: "0.0123", FirstChunkMs: i}))
	}
	stop := store.Record()
	putOnDisk(store.Ctx, store.T, store.Bus)
	stop()
	for original := range originals {
		text := store.Raw(id(original))
		for i := original + originals; i < *sessions; i += originals {
			store.Must(os.MkdirAll(filepath.Dir(store.Path(id(i))), 0o700))
			store.Must(os.WriteFile(store.Path(id(i)), bytes.ReplaceAll(text, []byte(id(original)), []byte(id(i))), 0o600))
		}
	}
	store.Must(os.RemoveAll(filepath.Join(store.Data, "recorder")))
}

func putOnDisk(ctx context.Context, t testing.TB, client *bus.Client) {
	if _, err := control.CheckFiles.Ask(ctx, rig.JournalOf(client), control.AnyArchive, control.CheckRequest{}); err != nil {
		t.Fatal(err)
	}
}

// BenchmarkOpen times each view in a browser, from its address to its first drawing, with all the sessions in the last hour.
func BenchmarkOpen(b *testing.B) {
	w := startWith(b, "", fillWithFiles)
	putOnDisk(w.ctx, b, w.client)
	p := browse(b)
	allCalls := fmt.Sprintf(`$("#all-calls .figure").text === (%d).toLocaleString("en")`, *sessions)
	for _, view := range []struct{ name, address, drawn string }{
		{"list", "", `$("tbody tr")`},
		{"list of none", "?failed", `$(".empty")`},
		{"overview", "overview", allCalls},
		{"overview by label", "overview?by=label:customer", allCalls},
		{"search of all", "?grep=nowhere", `$("#progress") && !$("#stop")`},
	} {
		b.Run(view.name, func(b *testing.B) {
			for b.Loop() {
				p.visit("about:blank")
				p.visit(w.url + "/#/" + view.address)
				p.await("%s", view.drawn)
			}
		})
	}
	p.visit("about:blank")
	calls := func(b *testing.B) {
		for b.Loop() {
			w.talk(events.NewID(), 1)
		}
	}
	b.Run("a call", calls)
	ctx, cancel := context.WithCancel(w.ctx)
	var searching sync.WaitGroup
	defer searching.Wait()
	defer cancel()
	searching.Go(func() {
		for ctx.Err() == nil {
			for range w.client.Sessions(ctx, bus.SessionFilter{Grep: "nowhere"}) {
				continue
			}
		}
	})
	b.Run("a call during a search", calls)
}
