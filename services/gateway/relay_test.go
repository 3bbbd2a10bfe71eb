package gateway_test

import (
	"context"
	"iter"
	"net/http"
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/gateway"
)

// relayedAdapter makes attempts of whatever chunks a test sends it.
type relayedAdapter chan llm.Chunk

func (relayedAdapter) Issuer() string { return "relayed" }

func (a relayedAdapter) Stream(ctx context.Context, _ llm.Request) iter.Seq[llm.Chunk] {
	return func(yield func(llm.Chunk) bool) {
		for {
			chunk := llm.FailedChunk(llm.Failf(llm.CodeAborted, "stopped"))
			select {
			case chunk = <-a:
			case <-ctx.Done():
			}
			if !yield(chunk) || chunk.Type == llm.ChunkFinish {
				return
			}
		}
	}
}

func TestAttemptThatOnlyTheAssemblerRejectsIsNotSpliced(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.noMore()
	chunks := make(relayedAdapter, 4)
	routes := rig.Routes(t, "routes: {main: {dialect: openai-chat, model: m, retry: {preset: always, initialDelay: 1ms}}}")
	route := routes.ByName["main"]
	route.Adapter = chunks
	routes.ByName["main"] = route
	s.Run(host.Pipeline{Caller: caller.Config{Routes: routes}}, "caller")

	chunks <- llm.Chunk{Type: llm.ChunkTextDelta, Text: "first"}
	live := s.chat(helloLive, keyHeader, "k")
	live.until("first")
	chunks <- llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishError}}
	chunks <- llm.Chunk{Type: llm.ChunkTextDelta, Text: "second"}
	chunks <- llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}}
	wantNotIn(t, live.want(http.StatusOK, "MALFORMED_RESPONSE"), "second", "[DONE]")
	s.chat(hello, keyHeader, "k").want(http.StatusOK, `"content":"second"`)
}
