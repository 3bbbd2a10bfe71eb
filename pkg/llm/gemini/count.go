package gemini

import (
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

var counter = &wire.Counter{Encode: encodeCount, Field: "totalTokens"}

func encodeCount(t *wire.Translation, body rawjson.Object) (wire.Call, error) {
	path, err := wire.ModelPath(t.Model, "countTokens")
	if onVertex(t.Base) {
		return wire.Call{Path: path, Body: json.RawMessage(body.Only("contents", "systemInstruction", "tools").JSON())}, err
	}
	// The Gemini API counts a system prompt and tools only inside a whole request.
	body.Set("model", rawjson.Quote(resourceName(path)))
	return wire.Call{Path: path, Body: struct {
		Request json.RawMessage `json:"generateContentRequest"`
	}{body.JSON()}}, err
}

// resourceName returns the "models/NAME" of a method's path.
func resourceName(path string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), ":")
	return name
}
