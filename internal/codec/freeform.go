package codec

import (
	"github.com/llmbus/llmbus/internal/rawjson"
)

// GatewayMember is the member of llm.Options.Native that says how the gateway serves a call. It is no part of what the model is asked.
const GatewayMember = "llmbus:gateway"

// FreeformSchema makes a function of a tool that takes free text, so that any model can call it.
const FreeformSchema = `{"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as plain text."}},"required":["input"],"additionalProperties":false}`

// FreeformText is the inverse of llm.FreeformArguments. Arguments of any other form are the text themselves.
func FreeformText(arguments string) string {
	object, _ := ArgumentsObject(arguments)
	if input := rawjson.Member(object, "input"); rawjson.Is(input, '"') {
		return rawjson.String(input)
	}
	return arguments
}
