package dialect

import (
	"cmp"
	"net/http"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// signature stands in for a provider's, which stays in the log. Clients drop thinking that has none.
const signature = "llmbus"

var claudeStops = map[llm.FinishKind]string{
	llm.FinishStop: "end_turn", llm.FinishToolCalls: "tool_use", llm.FinishMaxTokens: "max_tokens", llm.FinishPaused: "pause_turn",
}

type claudeReply struct {
	ID           string          `json:"id"`
	Type         string          `json:"type"`
	Role         llm.Role        `json:"role"`
	Model        string          `json:"model"`
	Content      []claudeContent `json:"content"`
	StopReason   *string         `json:"stop_reason"`
	StopSequence *string         `json:"stop_sequence"`
	Usage        claudeUsage     `json:"usage"`
}

type claudeContent struct {
	Type      string          `json:"type"`
	Text      string          `json:"text,omitempty"`
	Thinking  string          `json:"thinking,omitempty"`
	Signature string          `json:"signature,omitempty"`
	ID        string          `json:"id,omitempty"`
	Name      string          `json:"name,omitempty"`
	Input     json.RawMessage `json:"input,omitempty"`
}

type claudeUsage struct {
	InputTokens      int `json:"input_tokens"`
	OutputTokens     int `json:"output_tokens"`
	CacheReadTokens  int `json:"cache_read_input_tokens"`
	CacheWriteTokens int `json:"cache_creation_input_tokens"`
}

// claudeUsageOf gives zeros for unknown counts, since the dialect requires numbers.
func claudeUsageOf(u *llm.Usage) claudeUsage {
	if u == nil {
		return claudeUsage{}
	}
	return claudeUsage{u.InputTokens, u.OutputTokens, u.CacheReadTokens, u.CacheWriteTokens}
}

func emptyClaudeReply(h Head) *claudeReply {
	return &claudeReply{ID: "msg_" + h.CallID, Type: "message", Role: llm.RoleAssistant, Model: h.Model, Content: []claudeContent{}}
}

// Reply implements Dialect.
func (Anthropic) Reply(h Head, a Answer) []byte {
	reply := emptyClaudeReply(h)
	reply.StopReason, reply.Usage = new(claudeStops[a.Finish]), claudeUsageOf(a.Usage)
	for _, b := range a.Content {
		switch {
		case b.Type == llm.BlockToolCall:
			reply.Content = append(reply.Content, claudeContent{Type: "tool_use", ID: b.ID, Name: b.Name, Input: inputObject(b.Arguments)})
		case b.Text == "":
		case b.Type == llm.BlockReasoning:
			reply.Content = append(reply.Content, claudeContent{Type: "thinking", Thinking: b.Text, Signature: signature})
		default:
			reply.Content = append(reply.Content, claudeContent{Type: "text", Text: b.Text})
		}
	}
	return marshal(reply)
}

// NewStream implements Dialect.
func (Anthropic) NewStream(h Head) *Stream { return &Stream{framer: &claudeFramer{head: h}} }

const claudeEventEnd = "}}\n\n"

type claudeFramer struct {
	head     Head
	index    int    // of the open block, or else of the next
	before   []byte // the text of a delta of the open block
	thinking bool
}

func appendClaudeEvent(dst []byte, name string) []byte {
	dst = append(append(append(dst, "event: "...), name...), "\ndata: {\"type\":\""...)
	return append(append(dst, name...), '"')
}

func (f *claudeFramer) blockEvent(dst []byte, name, rest string) []byte {
	return append(appendInt(append(appendClaudeEvent(dst, name), `,"index":`...), f.index), rest...)
}

func (f *claudeFramer) begin(dst []byte) []byte {
	dst = append(appendClaudeEvent(dst, "message_start"), `,"message":`...)
	return append(append(dst, marshal(emptyClaudeReply(f.head))...), "}\n\n"...)
}

func (f *claudeFramer) open(dst []byte, b llm.Block) []byte {
	dst = f.blockEvent(dst, "content_block_start", `,"content_block":{"type":`)
	f.before = f.blockEvent(f.before[:0], "content_block_delta", `,"delta":{"type":`)
	f.thinking = b.Type == llm.BlockReasoning
	switch b.Type {
	case llm.BlockReasoning:
		dst = append(dst, `"thinking","thinking":"","signature":""`...)
		f.before = append(f.before, `"thinking_delta","thinking":`...)
	case llm.BlockToolCall:
		dst = appendString(append(dst, `"tool_use","id":`...), b.ID)
		dst = append(appendString(append(dst, `,"name":`...), b.Name), `,"input":{}`...)
		f.before = append(f.before, `"input_json_delta","partial_json":`...)
	default:
		dst = append(dst, `"text","text":""`...)
		f.before = append(f.before, `"text_delta","text":`...)
	}
	return append(dst, claudeEventEnd...)
}

func (f *claudeFramer) delta(dst []byte, text string) []byte {
	return append(appendString(append(dst, f.before...), text), claudeEventEnd...)
}

func (f *claudeFramer) close(dst []byte) []byte {
	if f.thinking {
		dst = f.blockEvent(dst, "content_block_delta", `,"delta":{"type":"signature_delta","signature":"`+signature+`"`+claudeEventEnd)
	}
	dst = f.blockEvent(dst, "content_block_stop", "}\n\n")
	f.index++
	return dst
}

func (*claudeFramer) end(dst []byte, a Answer) []byte {
	dst = appendString(append(appendClaudeEvent(dst, "message_delta"), `,"delta":{"stop_reason":`...), claudeStops[a.Finish])
	dst = append(append(dst, `,"stop_sequence":null},"usage":`...), marshal(claudeUsageOf(a.Usage))...)
	return append(appendClaudeEvent(append(dst, "}\n\n"...), "message_stop"), "}\n\n"...)
}

// KeepAlive implements Dialect.
func (Anthropic) KeepAlive() string { return "event: ping\ndata: {\"type\":\"ping\"}\n\n" }

type claudeError struct {
	Type  string `json:"type"`
	Error struct {
		Type    string      `json:"type"`
		Message string      `json:"message"`
		Failure llm.Failure `json:"llmbus"`
	} `json:"error"`
}

var claudeErrorTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusPaymentRequired: "billing_error",
	http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
	http.StatusGatewayTimeout: "timeout_error", statusOverloaded: "overloaded_error",
}

// Error implements Dialect.
func (Anthropic) Error(p Problem) (int, []byte) {
	if p.Failure.Code == llm.CodeQuota {
		p.Status = http.StatusPaymentRequired
	}
	other := "invalid_request_error"
	if p.Status >= http.StatusInternalServerError {
		other = "api_error"
	}
	body := claudeError{Type: "error"}
	body.Error.Type, body.Error.Message, body.Error.Failure = cmp.Or(claudeErrorTypes[p.Status], other), p.Failure.Error(), p.Failure
	return p.Status, marshal(&body)
}

// AppendError implements Dialect.
func (d Anthropic) AppendError(dst []byte, p Problem) []byte {
	_, body := d.Error(p)
	return append(append(append(dst, "event: error\ndata: "...), body...), "\n\n"...)
}
