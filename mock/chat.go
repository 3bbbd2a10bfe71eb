package mock

import "fmt"

var chatDialect = dialect{
	streamType: "text/event-stream; charset=utf-8", errorType: "application/json", newline: "\n",
	idHeader: "X-Request-Id", callPrefix: "call_",
	misshapen: `{"object":"chat.completion.chunk","choices":"not a list"}`,
	faults:    openAIFaults, errorBody: openAIErrorBody, keepAlive: keepAliveComment,
	encoder: func(w *wire, r *reply) encoder { return &chatEncoder{wire: w, reply: r} },
}

func openAIErrorBody(f fault, _ string) string { return `{"error":` + openAIError(f) + `}` }

func openAIError(f fault) string {
	code := "null"
	if f.code != "" {
		code = quote(f.code)
	}
	return fmt.Sprintf(`{"message":%s,"type":%s,"param":null,"code":%s}`, quote(f.message), quote(f.kind), code)
}

// chatEncoder writes Chat Completions chunks. OpenAI's own carry no reasoning, so that takes
// DeepSeek's form, and hidden reasoning takes OpenRouter's.
type chatEncoder struct {
	*wire
	*reply
	calls int // tool calls ended so far
}

func (e *chatEncoder) chunk(rest string) {
	e.event("", `{"id":"chatcmpl-%s","object":"chat.completion.chunk","created":%d,"model":%s,%s}`,
		e.token, e.created, quote(e.model), rest)
}

func (e *chatEncoder) choice(delta, finishReason string) {
	e.chunk(`"choices":[{"index":0,"delta":{` + delta + `},"logprobs":null,"finish_reason":` + finishReason + `}]`)
}

func (e *chatEncoder) open() { e.choice(`"role":"assistant","content":""`, "null") }

func (e *chatEncoder) begin(b block) {
	switch b.kind {
	case hiddenBlock:
		e.choice(`"reasoning_details":[{"type":"reasoning.encrypted","data":"`+e.private+`","format":"unknown","index":0}]`, "null")
	case toolBlock:
		e.choice(fmt.Sprintf(`"tool_calls":[{"index":%d,"id":%s,"type":"function","function":{"name":%s,"arguments":""}}]`,
			e.calls, quote(b.id), quote(b.name)), "null")
	}
}

func (e *chatEncoder) delta(b block, piece string) {
	switch b.kind {
	case reasoningBlock:
		e.choice(`"content":null,"reasoning_content":`+quote(piece), "null")
	case toolBlock:
		e.choice(fmt.Sprintf(`"tool_calls":[{"index":%d,"function":{"arguments":%s}}]`, e.calls, quote(piece)), "null")
	default:
		e.choice(`"content":`+quote(piece), "null")
	}
}

func (e *chatEncoder) end(b block) {
	if b.kind == toolBlock {
		e.calls++
	}
}

func (e *chatEncoder) finish() {
	e.choice("", quote(e.stopReason("stop", "tool_calls", "length")))
	if e.reportUsage {
		e.chunk(fmt.Sprintf(`"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,`+
			`"prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":%d}}`,
			e.inputTokens, e.outputTokens, e.inputTokens+e.outputTokens, e.reasoningTokens))
	}
	e.event("", "[DONE]")
}

func (e *chatEncoder) fail() {
	e.event("", "%s", openAIErrorBody(openAIFaults[ServerError.Behaviour], ""))
}
