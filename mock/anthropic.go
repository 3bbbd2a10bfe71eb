package mock

import "fmt"

var anthropicDialect = dialect{
	streamType: "text/event-stream; charset=utf-8", errorType: "application/json", newline: "\n",
	idHeader: "Request-Id", callPrefix: "toolu_",
	damagedName: "content_block_delta",
	misshapen:   `{"type":"content_block_delta","index":"first","delta":"not an object"}`,
	faults:      anthropicFaults, errorBody: anthropicErrorBody, keepAlive: anthropicPing,
	encoder: func(w *wire, r *reply) encoder { return anthropicEncoder{w, r} },
}

func anthropicErrorBody(f fault, requestID string) string {
	return fmt.Sprintf(`{"type":"error","error":{"type":%s,"message":%s},"request_id":%s}`,
		quote(f.kind), quote(f.message), quote(requestID))
}

func anthropicPing(w *wire) { w.event("ping", `{"type":"ping"}`) }

// anthropicEncoder writes Anthropic Messages events.
type anthropicEncoder struct {
	*wire
	*reply
}

func (e anthropicEncoder) send(kind, fields string) {
	e.event(kind, `{"type":"%s",%s}`, kind, fields)
}

func (e anthropicEncoder) sendDelta(b block, kind, field, value string) {
	e.send("content_block_delta", fmt.Sprintf(`"index":%d,"delta":{"type":"%s","%s":%s}`, b.index, kind, field, quote(value)))
}

func (e anthropicEncoder) usage(outputTokens int) string {
	return fmt.Sprintf(`"usage":{"input_tokens":%d,"cache_creation_input_tokens":0,"cache_read_input_tokens":0,"output_tokens":%d}`,
		e.inputTokens, outputTokens)
}

func (e anthropicEncoder) open() {
	e.send("message_start", fmt.Sprintf(`"message":{"model":%s,"id":"msg_%s","type":"message","role":"assistant",`+
		`"content":[],"stop_reason":null,"stop_sequence":null,%s}`, quote(e.model), e.token, e.usage(min(1, e.outputTokens))))
	anthropicPing(e.wire)
}

func (e anthropicEncoder) begin(b block) {
	start := `{"type":"text","text":""}`
	switch b.kind {
	case reasoningBlock:
		start = `{"type":"thinking","thinking":"","signature":""}`
	case hiddenBlock:
		start = `{"type":"redacted_thinking","data":"` + e.private + `"}`
	case toolBlock:
		start = fmt.Sprintf(`{"type":"tool_use","id":%s,"name":%s,"input":{}}`, quote(b.id), quote(b.name))
	}
	e.send("content_block_start", fmt.Sprintf(`"index":%d,"content_block":%s`, b.index, start))
}

func (e anthropicEncoder) delta(b block, piece string) {
	switch b.kind {
	case reasoningBlock:
		e.sendDelta(b, "thinking_delta", "thinking", piece)
	case toolBlock:
		e.sendDelta(b, "input_json_delta", "partial_json", piece)
	default:
		e.sendDelta(b, "text_delta", "text", piece)
	}
}

func (e anthropicEncoder) end(b block) {
	if b.kind == reasoningBlock {
		e.sendDelta(b, "signature_delta", "signature", e.private)
	}
	e.send("content_block_stop", fmt.Sprintf(`"index":%d`, b.index))
}

func (e anthropicEncoder) finish() {
	e.send("message_delta", fmt.Sprintf(`"delta":{"stop_reason":"%s","stop_sequence":null},%s`,
		e.stopReason("end_turn", "tool_use", "max_tokens"), e.usage(e.outputTokens)))
	e.event("message_stop", `{"type":"message_stop"}`)
}

func (e anthropicEncoder) fail() {
	e.event("error", "%s", anthropicErrorBody(anthropicFaults[ServiceUnavailable.Behaviour], "req_"+e.token))
}
