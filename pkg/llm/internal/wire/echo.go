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
		return rawjson.MapItems(value, withoutLogprobs)
	default:
		return rawjson.MapMembers(value, func(name string, member []byte) []byte {
			if name == "logprobs" {
				return nil
			}
			return withoutLogprobs(member)
		})
	}
}
