package openairesponses

import (
	"encoding/json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

var counter = &wire.Counter{Field: "input_tokens", Encode: func(_ *wire.Translation, body rawjson.Object) (wire.Call, error) {
	counted := body.Only("model", "instructions", "input", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning")
	return wire.Call{Path: "/responses/input_tokens", Body: json.RawMessage(counted.JSON())}, nil
}}
