// Package anthropic speaks Anthropic's Messages API, directly or on Vertex AI.
package anthropic

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// New returns an adapter for the endpoint, or an error that names what is wrong with it.
func New(endpoint llm.Endpoint) (llm.Adapter, error) {
	return wire.New(wire.Dialect{
		Name:       llm.Anthropic,
		DefaultURL: "https://api.anthropic.com",
		Root:       root,
		Headers:    headers,
		BetaHeader: betaHeader,
		Encode:     encode,
		Reserved:   []string{"model", "messages", "stream"},
		NewDecoder: newDecoder,
		Counter:    counter,
	}, endpoint)
}

const (
	vertexPublisher = "/publishers/anthropic"
	betaHeader      = "Anthropic-Beta"
)

func onVertex(base *url.URL) bool { return strings.HasSuffix(base.Path, vertexPublisher) }

func root(path string) string {
	if project, _, ok := strings.Cut(path, vertexPublisher); ok {
		return project + vertexPublisher
	}
	return strings.TrimSuffix(strings.TrimSuffix(path, "/v1/messages"), "/v1")
}

func headers(h http.Header, base *url.URL, key string) {
	h.Set("Anthropic-Version", "2023-06-01")
	switch {
	case key == "":
	case onVertex(base), wire.HostedBy(base, "openrouter.ai"):
		h.Set("Authorization", "Bearer "+key)
	default:
		h.Set("X-Api-Key", key)
	}
}
