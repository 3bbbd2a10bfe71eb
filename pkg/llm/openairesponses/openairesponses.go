// Package openairesponses speaks OpenAI's Responses API, also as Azure, xAI,
// DeepSeek, OpenRouter and others serve it. It keeps nothing on the provider:
// every request carries its whole history.
package openairesponses

import (
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// New returns an adapter for the endpoint, or an error that names what is wrong with it.
func New(endpoint llm.Endpoint) (llm.Adapter, error) {
	return wire.New(wire.Dialect{
		Name:       llm.OpenAIResponses,
		DefaultURL: "https://api.openai.com/v1",
		Root:       wire.OpenAIRoot,
		Headers:    wire.OpenAIHeaders,
		BetaHeader: wire.OpenAIBetaHeader,
		Encode:     encode,
		Reserved:   []string{"model", "input", "stream"},
		NewDecoder: newDecoder,
		Embedder:   wire.OpenAIEmbedder,
		Counter:    counter,
	}, endpoint)
}
