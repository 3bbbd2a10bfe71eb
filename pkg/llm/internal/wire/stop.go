package wire

import (
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

// ending is what a stop reason means: a kind of answer, or else a failure.
type ending struct {
	kind llm.FinishKind
	code llm.Code
}

// stopReasons lists every known reason in lower case. All dialects share it, since proxies pass on each other's.
// Read in January 2027 from anthropic-sdk-go 2.27, openai-go 3.111, google.golang.org/genai 1.85 and the @ai-sdk packages.
var stopReasons = byReason(map[ending][]string{
	{kind: llm.FinishStop}: {
		"end_turn", "stop_sequence", "tool_use", // Anthropic
		"stop", "tool_calls", "function_call", "completed", // OpenAI and Gemini
		// Servers that imitate OpenAI
		"eos", "eos_token", "eosfound", "eot", "end", "endturn", "end_of_text", "stop_word", "stopstringfound", "stopped",
		"complete", "done", "finish", "finished", "normal", "success", "tool_call", "tool-calls", "toolcalls",
	},
	{kind: llm.FinishPaused}: {"pause_turn", "compaction"}, // Anthropic
	{kind: llm.FinishMaxTokens}: {
		"max_tokens", "model_context_window_exceeded", // Anthropic
		"length", "max_output_tokens", "max_messages", // OpenAI
		"continuation", // Gemini
		"model_length", // Mistral
		// Servers that imitate OpenAI
		"limit", "max_length", "token_limit", "maxpredictedtokensreached", "contextlengthreached",
	},
	{code: llm.CodeContentFilter}: {
		"refusal",        // Anthropic
		"content_filter", // OpenAI
		// Gemini
		"safety", "recitation", "language", "blocklist", "prohibited_content", "spii", "model_armor", "escalation",
		"image_safety", "image_prohibited_content", "image_recitation", "pup_limited_disabled",
		"content_filtered", "guardrail_intervened", // Bedrock
		"sensitive", // Z.ai
	},
	{code: llm.CodeMalformed}:      {"malformed_function_call", "malformed_response", "unexpected_tool_call", "too_many_tool_calls"}, // Gemini
	{code: llm.CodeInvalidRequest}: {"missing_thought_signature"},                                                                    // Gemini
	{code: llm.CodeTimeout}:        {"server_timeout"},                                                                               // Anthropic
	{code: llm.CodeServer}: {
		"schema_enforcement_failed",        // Anthropic
		"cancelled",                        // OpenAI
		"other", "image_other", "no_image", // Gemini
		"insufficient_system_resource", // DeepSeek
		// Servers that imitate OpenAI
		"error", "network_error", "abort", "canceled", "repetition",
	},
})

func byReason(endings map[ending][]string) map[string]ending {
	meanings := map[string]ending{}
	for meaning, reasons := range endings {
		for _, reason := range reasons {
			meanings[reason] = meaning
		}
	}
	return meanings
}

// Stop records the provider's stop reason. One that is not known is a failure
// that is not retried: the same request would cost as much and end the same way.
// Reading goes on, as usage may follow.
func (r *Reply) Stop(reason, detail string) {
	meaning, known := stopReasons[strings.ToLower(reason)]
	if reason != "" {
		r.Response.StopReason = strings.Clone(Text(reason).Whole())
	}
	switch {
	case known:
		r.stop(meaning, reason, detail)
	case reason != "":
		r.stop(ending{code: llm.CodeMalformed}, reason, "That is not known to mean success. "+detail)
	}
}

// StopUpstream records the reason that a proxy quotes from its own provider. Only a known one counts.
func (r *Reply) StopUpstream(reason string) {
	if meaning, known := stopReasons[strings.ToLower(reason)]; known {
		r.stop(meaning, reason, "")
	}
}

// StopShort is Stop for a reply that the provider calls incomplete.
func (r *Reply) StopShort(reason string) {
	meaning, known := stopReasons[strings.ToLower(reason)]
	if !known || meaning.kind == llm.FinishStop {
		meaning = ending{code: llm.CodeServer}
	}
	r.Response.StopReason = strings.Clone(Text(reason).Whole())
	r.stop(meaning, reason, "")
}

// Refuse is Stop for a reason that is known to be a filter's.
func (r *Reply) Refuse(reason, detail string) {
	r.stop(ending{code: llm.CodeContentFilter}, reason, detail)
}

// stop never lets a later, better reason hide an earlier one.
func (r *Reply) stop(meaning ending, reason, detail string) {
	r.stopped = true
	switch {
	case meaning.code != "":
		r.failure = llm.Failf(meaning.code, "the provider ended the reply with %q. %s", reason, detail)
	case meaning.kind == llm.FinishMaxTokens:
		r.cutOff = true
	case meaning.kind == llm.FinishPaused:
		r.paused = true
	}
}

// Resume takes back a normal stop, because more content has followed it.
func (r *Reply) Resume() { r.stopped = r.failure != nil }

// End records the stream's last event.
func (r *Reply) End() { r.ended = true }
