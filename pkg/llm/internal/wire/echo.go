package wire

import (
	"bytes"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// masked returns an event without the secrets that stand whole in it. One that had
// any also loses its log probabilities, which spell its text again in tokens and bytes.
func (r *Reply) masked(event []byte) []byte {
	clean := r.echo.Whole(event)
	if bytes.Equal(clean, event) || !json.Valid(clean) {
		return clean
	}
	return withoutLogprobs(clean)
}

func withoutLogprobs(value []byte) []byte {
	switch {
	case rawjson.Is(value, '"'), !bytes.Contains(value, []byte(`"logprobs"`)):
		return value
	case rawjson.Is(value, '['):
		var items [][]byte
		for item := range rawjson.Items(value) {
			items = append(items, withoutLogprobs(item))
		}
		return rawjson.Array(items...)
	default:
		var kept rawjson.Object
		for name, member := range rawjson.Members(value) {
			if string(name) != "logprobs" {
				kept.Add(string(name), withoutLogprobs(member))
			}
		}
		return kept.JSON()
	}
}
