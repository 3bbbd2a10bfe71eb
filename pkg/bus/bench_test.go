package bus_test

import (
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/caller"
)

// BenchmarkOneCallSessions is for profiles of the whole path on disk. The figures come from ./bench.
func BenchmarkOneCallSessions(b *testing.B) {
	r := rig.New(b, topology.Storage{})
	provider := mock.StartConfig(b, mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true, Keep: 1})
	j := r.Journal()
	r.Run(host.Pipeline{Journal: j, Caller: caller.Config{Routes: rig.Routes(b, "routes:\n"+rig.MockRoute("main", provider, ""))}}, "retrier", "assembler", "caller")
	client, req := bus.On(j), bus.Prompt(strings.Repeat("word ", 400))
	b.ReportAllocs()
	b.SetParallelism(32)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := client.NewSession(nil).Ask(b.Context(), req); err != nil {
				b.Error(err)
			}
		}
	})
}
