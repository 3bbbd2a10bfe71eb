// Package openaichat speaks OpenAI's Chat Completions, and the many servers
// that imitate it: DeepSeek, OpenRouter, Groq, Mistral, xAI, Azure, Qwen, vLLM,
// Ollama and llama.cpp among them.
package openaichat

import (
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// New returns an adapter for the endpoint, or an error that names what is wrong with it.
func New(endpoint llm.Endpoint) (llm.Adapter, error) {
	return wire.New(wire.Dialect{
		Name:       llm.OpenAIChat,
		DefaultURL: "https://api.openai.com/v1",
		Root:       wire.OpenAIRoot,
		Headers:    wire.OpenAIHeaders,
		BetaHeader: wire.OpenAIBetaHeader,
		Encode:     encode,
		Reserved:   []string{"model", "messages", "stream"},
		NewDecoder: newDecoder,
		Embedder:   wire.OpenAIEmbedder,
	}, endpoint)
}
