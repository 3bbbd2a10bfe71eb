package anthropic

import (
	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

var counter = &wire.Counter{Encode: encodeCount, Field: "input_tokens"}

// onlyForReplies are the fields of a call that count_tokens does not take, as of anthropic-sdk-go 2.27.
var onlyForReplies = []string{
	"max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "metadata", "service_tier", "container",
	"inference_geo", "server_timeout_minutes", "fallbacks", "fallback_credit_token", "diagnostics",
}

func encodeCount(t *wire.Translation, body rawjson.Object) (wire.Call, error) {
	body = body.Without(onlyForReplies...)
	path := "/v1/messages/count_tokens"
	if onVertex(t.Base) {
		path = "/models/count-tokens:rawPredict"
		body.Set("model", rawjson.Quote(t.Model))
	}
	return wire.Call{Path: path, Body: json.RawMessage(body.JSON())}, nil
}
