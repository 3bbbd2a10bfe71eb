package recorder_test

import (
	"slices"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/internal/worker"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Each benchmark's unit is one session of four events. Give the count: -benchtime 100000x.

func filled(b *testing.B) *rig.Store {
	w := rig.Unserved(b, topology.Storage{})
	w.Ctx = b.Context()
	w.Fill("s", b.N, time.Now().Add(-time.Hour))
	return w
}

// catchUp returns once the recorder has everything on disk.
func catchUp(w *rig.Store) {
	_, err := control.CheckFiles.Ask(w.Ctx, rig.JournalOf(w.Bus), control.AnyArchive, control.CheckRequest{})
	w.Must(err)
}

func BenchmarkRecord(b *testing.B) {
	w := filled(b)
	b.ReportAllocs()
	b.ResetTimer()
	w.Record()
	catchUp(w)
	b.StopTimer()
}

func BenchmarkStartAndList(b *testing.B) {
	w := filled(b)
	stop := w.Record()
	catchUp(w)
	stop()
	b.ReportAllocs()
	b.ResetTimer()
	w.Record()
	b.ReportMetric(float64(b.Elapsed().Milliseconds()), "start-ms")
	for _, err := range w.Bus.Sessions(w.Ctx, bus.SessionFilter{}) {
		w.Must(err)
	}
	b.StopTimer()
}

func BenchmarkPrune(b *testing.B) {
	for _, name := range []string{"from the start", "behind a live session", "the same with no caller"} {
		b.Run(name, func(b *testing.B) {
			w := rig.Unserved(b, topology.Storage{})
			if w.Ctx = b.Context(); name != "from the start" {
				w.Must(w.Session("live").Record(w.Ctx, "note", 1))
			}
			w.Fill("s", b.N, time.Now().Add(-2*time.Hour))
			w.Record()
			stopCaller := w.Run(host.Pipeline{}, "caller")
			w.Run(host.Pipeline{}, "retrier", "assembler")
			w.Must(worker.AwaitIdle(w.Ctx, rig.JournalOf(w.Bus), rig.JournalOf(w.Bus).Names().Requests("*")))
			if name == "the same with no caller" {
				stopCaller()
			}
			catchUp(w)
			b.ResetTimer()
			if report := w.Prune(time.Hour); report.Purged != b.N {
				b.Errorf("prune = %+v", report)
			}
			b.StopTimer()
		})
	}
}

// BenchmarkRecordChunks counts chunks, not sessions. They come in runs of 50.
func BenchmarkRecordChunks(b *testing.B) {
	w := rig.Unserved(b, topology.Storage{InMemory: true})
	w.Ctx = b.Context()
	request := bus.Prompt("hi")
	request.Queue = true
	_, err := w.Session("s").Send(w.Ctx, request)
	w.Must(err)
	chunks := slices.Repeat([]llm.Chunk{{Type: llm.ChunkTextDelta, Text: "word "}}, 50)
	for range b.N/len(chunks) + 1 {
		_, err := rig.JournalOf(w.Bus).Update(w.Ctx, "s", func(s *events.State) ([]events.Event, error) {
			if s.Call.Attempt == nil {
				return journal.Data(&events.Attempt{AttemptRef: events.AttemptRef{CallRef: s.Call.Request.CallRef, Attempt: 1}}), nil
			}
			return journal.Data(s.Call.NewRun(chunks...)), nil
		})
		w.Must(err)
	}
	b.ReportAllocs()
	b.ResetTimer()
	w.Record()
	catchUp(w)
	b.StopTimer()
}
