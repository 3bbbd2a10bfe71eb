// Package gemini speaks Google's generateContent API, on the Gemini API or Vertex AI.
package gemini

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// New returns an adapter for the endpoint, or an error that names what is wrong with it.
func New(endpoint llm.Endpoint) (llm.Adapter, error) {
	return wire.New(wire.Dialect{
		Name:       llm.Gemini,
		DefaultURL: "https://generativelanguage.googleapis.com",
		Root:       root,
		Headers:    headers,
		Encode:     encode,
		Reserved:   []string{"model", "contents"},
		NewDecoder: newDecoder,
		Embedder:   embedder,
		Counter:    counter,
		EndsAtEOF:  true,
	}, endpoint)
}

var (
	pastedMethod = regexp.MustCompile(`/models(/[^/]*)?$`)
	versioned    = regexp.MustCompile(`/v\d+(alpha|beta)?\d*$|/publishers/`)
)

func root(path string) string {
	if path = pastedMethod.ReplaceAllString(path, ""); versioned.MatchString(path) {
		return path
	}
	return path + "/v1beta"
}

func onVertex(base *url.URL) bool { return strings.Contains(base.Path, "/publishers/") }

func headers(h http.Header, _ *url.URL, key string) {
	switch {
	case key == "":
	case strings.HasPrefix(key, "ya29."): // an OAuth access token
		h.Set("Authorization", "Bearer "+key)
	default:
		h.Set("X-Goog-Api-Key", key)
	}
}
