package mock

import (
	"fmt"
	"strings"
)

var responsesDialect = dialect{
	streamType: "text/event-stream; charset=utf-8", errorType: "application/json", newline: "\n",
	idHeader: "X-Request-Id", callPrefix: "call_",
	damagedName: "response.output_text.delta",
	misshapen:   `{"type":"response.output_text.delta","output_index":"first","content_index":0,"delta":["not a string"]}`,
	faults:      openAIFaults, errorBody: openAIErrorBody, keepAlive: keepAliveComment,
	encoder: func(w *wire, r *reply) encoder { return &responsesEncoder{wire: w, reply: r} },
}

// responsesEncoder writes OpenAI Responses events.
type responsesEncoder struct {
	*wire
	*reply
	sequence int
	output   []string // the items that are done
}

func (e *responsesEncoder) send(kind, fields string) {
	e.event(kind, `{"type":"%s",%s,"sequence_number":%d}`, kind, fields, e.sequence)
	e.sequence++
}

// sendResponse sends an event that carries the whole response so far.
func (e *responsesEncoder) sendResponse(kind, status, failure, incomplete, usage string) {
	e.send(kind, fmt.Sprintf(`"response":{"id":"resp_%s","object":"response","created_at":%d,"status":"%s",`+
		`"error":%s,"incomplete_details":%s,"model":%s,"output":[%s],"usage":%s}`,
		e.token, e.created, status, failure, incomplete, quote(e.model), strings.Join(e.output, ","), usage))
}

// sendAbout sends an event about the inside of an item.
func (e *responsesEncoder) sendAbout(b block, kind, fields string) {
	e.send(kind, fmt.Sprintf(`"item_id":"%s","output_index":%d,%s`, e.itemID(b), b.index, fields))
}

func (e *responsesEncoder) itemID(b block) string {
	prefix := [...]string{textBlock: "msg", reasoningBlock: "rs", hiddenBlock: "rs", toolBlock: "fc"}[b.kind]
	return fmt.Sprintf("%s_%s_%d", prefix, e.token, b.index)
}

// item returns b as an output item, with the content and status given.
func (e *responsesEncoder) item(b block, content, status string) string {
	var parts string
	if content != "" && b.kind != toolBlock {
		parts = responsesPart(b, content)
	}
	switch id := e.itemID(b); b.kind {
	case textBlock:
		return fmt.Sprintf(`{"id":"%s","type":"message","status":"%s","content":[%s],"role":"assistant"}`, id, status, parts)
	case toolBlock:
		return fmt.Sprintf(`{"id":"%s","type":"function_call","status":"%s","arguments":%s,"call_id":%s,"name":%s}`,
			id, status, quote(content), quote(b.id), quote(b.name))
	default:
		return fmt.Sprintf(`{"id":"%s","type":"reasoning","encrypted_content":"%s","summary":[%s]}`, id, e.private, parts)
	}
}

func responsesPart(b block, text string) string {
	if b.kind == reasoningBlock {
		return `{"type":"summary_text","text":` + quote(text) + `}`
	}
	return `{"type":"output_text","annotations":[],"logprobs":[],"text":` + quote(text) + `}`
}

func (e *responsesEncoder) open() {
	e.sendResponse("response.created", "in_progress", "null", "null", "null")
	e.sendResponse("response.in_progress", "in_progress", "null", "null", "null")
}

func (e *responsesEncoder) begin(b block) {
	e.send("response.output_item.added", fmt.Sprintf(`"output_index":%d,"item":%s`, b.index, e.item(b, "", "in_progress")))
	switch b.kind {
	case textBlock:
		e.sendAbout(b, "response.content_part.added", `"content_index":0,"part":`+responsesPart(b, ""))
	case reasoningBlock:
		e.sendAbout(b, "response.reasoning_summary_part.added", `"summary_index":0,"part":`+responsesPart(b, ""))
	}
}

func (e *responsesEncoder) delta(b block, piece string) {
	switch b.kind {
	case reasoningBlock:
		e.sendAbout(b, "response.reasoning_summary_text.delta", `"summary_index":0,"delta":`+quote(piece))
	case toolBlock:
		e.sendAbout(b, "response.function_call_arguments.delta", `"delta":`+quote(piece))
	default:
		e.sendAbout(b, "response.output_text.delta", `"content_index":0,"logprobs":[],"delta":`+quote(piece))
	}
}

func (e *responsesEncoder) end(b block) {
	switch b.kind {
	case textBlock:
		e.sendAbout(b, "response.output_text.done", `"content_index":0,"logprobs":[],"text":`+quote(b.content))
		e.sendAbout(b, "response.content_part.done", `"content_index":0,"part":`+responsesPart(b, b.content))
	case reasoningBlock:
		e.sendAbout(b, "response.reasoning_summary_text.done", `"summary_index":0,"text":`+quote(b.content))
		e.sendAbout(b, "response.reasoning_summary_part.done", `"summary_index":0,"part":`+responsesPart(b, b.content))
	case toolBlock:
		e.sendAbout(b, "response.function_call_arguments.done", `"arguments":`+quote(b.content))
	}
	status := "completed"
	if e.truncated && b.index == len(e.blocks)-1 {
		status = "incomplete"
	}
	item := e.item(b, b.content, status)
	e.output = append(e.output, item)
	e.send("response.output_item.done", fmt.Sprintf(`"output_index":%d,"item":%s`, b.index, item))
}

func (e *responsesEncoder) finish() {
	usage := fmt.Sprintf(`{"input_tokens":%d,"input_tokens_details":{"cached_tokens":0},"output_tokens":%d,`+
		`"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d}`,
		e.inputTokens, e.outputTokens, e.reasoningTokens, e.inputTokens+e.outputTokens)
	if e.truncated {
		e.sendResponse("response.incomplete", "incomplete", "null", `{"reason":"max_output_tokens"}`, usage)
	} else {
		e.sendResponse("response.completed", "completed", "null", "null", usage)
	}
}

func (e *responsesEncoder) fail() {
	f := openAIFaults[ServerError.Behaviour]
	f.code = f.kind
	e.send("error", `"error":`+openAIError(f))
	e.sendResponse("response.failed", "failed", `{"code":`+quote(f.code)+`,"message":`+quote(f.message)+`}`, "null", "null")
}
