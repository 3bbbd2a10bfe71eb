package recorder_test

import (
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/journal"
)

// Each benchmark's unit is one session of four events. Give the count: -benchtime 100000x.

func filled(b *testing.B) *world {
	w := unserved(b, journal.Storage{})
	w.ctx = b.Context()
	fill(w, "s", b.N, time.Now().Add(-time.Hour))
	return w
}

// catchUp returns once the recorder has everything on disk.
func catchUp(w *world) {
	_, err := journal.ListHoldings.Ask(w.ctx, w.client.Journal(), journal.AnyArchive, journal.HoldingsRequest{})
	w.Must(err)
}

func BenchmarkRecord(b *testing.B) {
	w := filled(b)
	b.ReportAllocs()
	b.ResetTimer()
	w.record()
	catchUp(w)
	b.StopTimer()
}

func BenchmarkStartAndList(b *testing.B) {
	w := filled(b)
	stop := w.record()
	catchUp(w)
	stop()
	b.ReportAllocs()
	b.ResetTimer()
	w.record()
	b.ReportMetric(float64(b.Elapsed().Milliseconds()), "start-ms")
	for _, err := range w.client.Sessions(w.ctx, bus.SessionFilter{}) {
		w.Must(err)
	}
	b.StopTimer()
}

func BenchmarkPrune(b *testing.B) {
	for _, name := range []string{"from the start", "behind a live session", "the same with no caller"} {
		b.Run(name, func(b *testing.B) {
			w := unserved(b, journal.Storage{})
			if w.ctx = b.Context(); name != "from the start" {
				w.Must(w.session("live").Record(w.ctx, "note", 1))
			}
			fill(w, "s", b.N, time.Now().Add(-2*time.Hour))
			w.record()
			stopCaller := w.Run(host.Pipeline{}, "caller")
			w.Run(host.Pipeline{}, "retrier", "assembler")
			w.Must(w.client.Journal().AwaitIdle(w.ctx, w.client.Journal().Names().Requests("*")))
			if name == "the same with no caller" {
				stopCaller()
			}
			catchUp(w)
			b.ResetTimer()
			if report := w.prune(time.Hour); report.Purged != b.N {
				b.Errorf("prune = %+v", report)
			}
			b.StopTimer()
		})
	}
}
