package llm

import (
	"bytes"
	"errors"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// Native is what a dialect says and this package's fields do not: the other
// members of a block, message or tool, or a whole one of a kind that has no name here.
// It goes only to providers and clients of that dialect.
type Native struct {
	Dialect Dialect `json:"dialect"`
	JSON    RawJSON `json:"json"` // an object
}

// RawJSON is JSON text. Unlike a json.RawMessage it can be compared, and shared without a copy.
type RawJSON string

// MarshalJSON implements json.Marshaler.
func (r RawJSON) MarshalJSON() ([]byte, error) { return []byte(r), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (r *RawJSON) UnmarshalJSON(text []byte) error {
	*r = RawJSON(rawjson.Compact(text))
	return nil
}

// In returns the JSON if it is in the dialect, and otherwise nil.
func (n Native) In(d Dialect) []byte {
	if n.Dialect != d {
		return nil
	}
	return []byte(n.JSON)
}

func (n Native) validate() error {
	switch text := []byte(n.JSON); {
	case n == Native{}:
		return nil
	case tooDeep(text):
		return ErrTooDeep
	case !n.Dialect.valid() || !bytes.HasPrefix(text, []byte("{")) || !json.Valid(text):
		return errors.New("native needs a known dialect and a JSON object")
	default:
		return nil
	}
}

// Response is what a provider said of its reply besides the content.
type Response struct {
	ID        string `json:"id,omitempty"`
	Model     string `json:"model,omitempty"`     // in the provider's words, often with a date
	RequestID string `json:"requestId,omitempty"` // what the provider's support asks for
	// StopReason is in the provider's words, and StopSequence is the one that ended the reply.
	StopReason   string `json:"stopReason,omitempty"`
	StopSequence string `json:"stopSequence,omitempty"`
	// Usage is the provider's own account, with any details and costs.
	Usage Native `json:"usage,omitzero"`
	// Native is the rest, such as log probabilities or a container.
	Native Native `json:"native,omitzero"`
}
