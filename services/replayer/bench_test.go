package replayer_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/replayer"
)

func BenchmarkReplayFile(b *testing.B) {
	r := rig.New(b, topology.Storage{})
	path, client := replayer.WriteLongLog(b, 1000, 1000), r.Client()
	for b.Loop() {
		_, err := client.ReplayFile(b.Context(), path, bus.ReplayOptions{})
		r.Must(err)
	}
	b.ReportMetric(1e6*float64(b.N)/b.Elapsed().Seconds(), "chunks/s")
}
