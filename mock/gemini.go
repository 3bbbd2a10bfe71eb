package mock

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

var geminiDialect = dialect{
	streamType: "text/event-stream", errorType: "application/json; charset=UTF-8", newline: "\r\n",
	callPrefix: "call_", wholeCalls: true,
	misshapen: `{"candidates":"not a list"}`,
	faults:    geminiFaults, errorBody: geminiErrorBody, keepAlive: keepAliveComment,
	encoder: func(w *wire, r *reply) encoder { return &geminiEncoder{wire: w, reply: r} },
}

func geminiErrorBody(f fault, _ string) string {
	const rpc = `{"@type":"type.googleapis.com/google.rpc.`
	var details []string
	if f.status == http.StatusTooManyRequests {
		details = append(details, rpc+`QuotaFailure","violations":[{"quotaId":`+quote(f.code)+`}]}`)
	} else if f.code != "" {
		details = append(details, rpc+`ErrorInfo","reason":`+quote(f.code)+`,"domain":"googleapis.com"}`)
	}
	if f.wait > 0 {
		details = append(details, rpc+`RetryInfo","retryDelay":"`+strconv.FormatFloat(f.wait.Seconds(), 'f', -1, 64)+`s"}`)
	}
	var tail string
	if len(details) > 0 {
		tail = `,"details":[` + strings.Join(details, ",") + `]`
	}
	return fmt.Sprintf(`{"error":{"code":%d,"message":%s,"status":%s%s}}`, f.status, quote(f.message), quote(f.kind), tail)
}

// geminiEncoder writes streamGenerateContent chunks.
type geminiEncoder struct {
	*wire
	*reply
	signed  bool // the thought signature has gone out
	badCall bool // some arguments were not a JSON object, which Gemini has no way to send
}

func (e *geminiEncoder) chunk(parts, finish, usage string) {
	e.event("", `{"candidates":[{"content":{"parts":[%s],"role":"model"},%s"index":0}],`+
		`"usageMetadata":{"promptTokenCount":%d,%s},"modelVersion":%s,"responseId":"req_%s"}`,
		parts, finish, e.inputTokens, cmp.Or(usage, `"totalTokenCount":`+strconv.Itoa(e.inputTokens)), quote(e.model), e.token)
}

// signature goes on the first function call or, if there is none, on the last part.
func (e *geminiEncoder) signature() string {
	if e.signed || e.private == "" {
		return ""
	}
	e.signed = true
	return `,"thoughtSignature":"` + e.private + `"`
}

// open sends a chunk only if no content will: Gemini has no opening event.
func (e *geminiEncoder) open() {
	if len(e.blocks) == 0 {
		e.chunk(`{"text":""}`, "", "")
	}
}

func (e *geminiEncoder) begin(b block) {
	if b.kind == toolBlock && b.content == "" {
		e.call(b, "{}") // no delta will follow
	}
}

func (e *geminiEncoder) delta(b block, piece string) {
	switch b.kind {
	case textBlock:
		e.chunk(`{"text":`+quote(piece)+`}`, "", "")
	case reasoningBlock:
		e.chunk(`{"text":`+quote(piece)+`,"thought":true}`, "", "")
	case toolBlock:
		e.call(b, piece)
	}
}

func (e *geminiEncoder) end(block) {}

func (e *geminiEncoder) call(b block, arguments string) {
	var args bytes.Buffer
	if json.Compact(&args, []byte(arguments)) != nil || args.Bytes()[0] != '{' {
		e.badCall = true
		return
	}
	e.chunk(fmt.Sprintf(`{"functionCall":{"name":%s,"args":%s,"id":%s}%s}`, quote(b.name), &args, quote(b.id), e.signature()), "", "")
}

func (e *geminiEncoder) finish() {
	reason := e.stopReason("STOP", "STOP", "MAX_TOKENS")
	if e.badCall && !e.truncated {
		reason = "MALFORMED_FUNCTION_CALL"
	}
	// Unlike the other dialects, Gemini counts thoughts apart from the answer.
	usage := fmt.Sprintf(`"candidatesTokenCount":%d,"totalTokenCount":%d`, e.outputTokens-e.reasoningTokens, e.inputTokens+e.outputTokens)
	if e.reasoningTokens > 0 {
		usage += fmt.Sprintf(`,"thoughtsTokenCount":%d`, e.reasoningTokens)
	}
	e.chunk(`{"text":""`+e.signature()+`}`, `"finishReason":"`+reason+`",`, usage)
}

func (e *geminiEncoder) fail() {
	e.event("", "%s", geminiErrorBody(geminiFaults[ServiceUnavailable.Behaviour], ""))
}
