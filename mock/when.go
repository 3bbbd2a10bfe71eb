package mock

import (
	"encoding/json"
	"slices"
	"strings"
)

// When returns step for only those requests that say text, in the system prompt, a user's message or a tool's result.
// Steps with the same text are spent in order. If a request says several texts, the one in its latest message wins.
func When(text string, step Step) Step { step.When = text; return step }

// scriptFor returns the script whose text the request says, or else the one that has no text. The caller holds s.mu.
func (s *Server) scriptFor(model string, body []byte) *script {
	if s.scripts[model] == nil {
		model = ""
	}
	conditional := s.scripts[model].conditional
	if len(conditional) == 0 {
		return s.scripts[model]
	}
	for _, message := range slices.Backward(addressedToModel(body)) {
		for _, candidate := range conditional {
			if _, left := candidate.peek(); left && says(message, candidate.when) {
				return candidate
			}
		}
	}
	return s.scripts[model]
}

// addressedToModel returns a request's system prompt and then its messages, less the model's own, in any dialect.
func addressedToModel(body []byte) (messages []any) {
	var request struct{ System, Instructions, SystemInstruction, Messages, Input, Contents any }
	_ = json.Unmarshal(body, &request) // it has been read once already
	messages = []any{request.System, request.Instructions, request.SystemInstruction}
	for _, conversation := range []any{request.Messages, request.Input, request.Contents} {
		if list, ok := conversation.([]any); ok {
			messages = append(messages, list...)
		} else {
			messages = append(messages, conversation)
		}
	}
	return slices.DeleteFunc(messages, func(message any) bool {
		fields, _ := message.(map[string]any)
		kind, _ := fields["type"].(string)
		return fields["role"] == "assistant" || fields["role"] == "model" || kind == "reasoning" || strings.HasSuffix(kind, "_call")
	})
}

// says reports whether a string in a JSON value holds text. Roles and types are the dialect's words, not the user's.
func says(value any, text string) bool {
	switch v := value.(type) {
	case string:
		return strings.Contains(v, text)
	case []any:
		return slices.ContainsFunc(v, func(item any) bool { return says(item, text) })
	case map[string]any:
		for name, member := range v {
			if name != "role" && name != "type" && says(member, text) {
				return true
			}
		}
	}
	return false
}
