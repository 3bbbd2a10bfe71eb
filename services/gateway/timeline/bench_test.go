package timeline_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

var sessions = flag.Int("sessions", 1000, "how many sessions BenchmarkOpen stores")

// BenchmarkOpen times each view in a browser, from its address to its first drawing, with all the sessions in the last hour.
func BenchmarkOpen(b *testing.B) {
	w := startWith(b, "", func(store *rig.Store) {
		var fill errgroup.Group
		fill.SetLimit(256)
		for i := range *sessions {
			fill.Go(func() error {
				header := events.Header{ID: fmt.Sprint("s", i), Labels: events.Labels{"customer": fmt.Sprint(i % 100)}}
				at := time.Now().Add(-10 * time.Minute / time.Duration(*sessions) * time.Duration(*sessions-i))
				return store.StoreCall(header, at, nil, rig.Try{Route: fmt.Sprint("r", i%3), Cost: "0.0123", FirstChunkMs: i % 1000})
			})
		}
		store.Must(fill.Wait())
	})
	for calls := 0; calls < *sessions; {
		rows, err := w.client.Usage(w.ctx, bus.UsageQuery{})
		w.Must(err)
		calls = rows[0].Calls
	}
	_, err := control.CheckFiles.Ask(w.ctx, rig.JournalOf(w.client), control.AnyArchive, control.CheckRequest{}) // puts all on disk
	w.Must(err)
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
}
