package dialect

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

const chatIDPrefix = "chatcmpl-"

// chatFinishes calls a pause a stop, since this dialect has no word for one.
var chatFinishes = map[llm.FinishKind]string{
	llm.FinishStop: "stop", llm.FinishToolCalls: "tool_calls", llm.FinishMaxTokens: "length", llm.FinishPaused: "stop",
}

type chatCompletion struct {
	ID      string        `json:"id"`
	Object  string        `json:"object"`
	Created int64         `json:"created"`
	Model   string        `json:"model"`
	Choices [1]chatChoice `json:"choices"`
	Usage   *chatUsage    `json:"usage,omitempty"`
}

type chatChoice struct {
	Index        int       `json:"index"`
	Message      chatReply `json:"message"`
	Logprobs     *struct{} `json:"logprobs"`
	FinishReason string    `json:"finish_reason"`
}

type chatReply struct {
	Role             llm.Role       `json:"role"`
	Content          *string        `json:"content"`
	Refusal          *string        `json:"refusal"`
	ReasoningContent string         `json:"reasoning_content,omitempty"`
	ToolCalls        []chatToolCall `json:"tool_calls,omitempty"`
}

type chatUsage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens     int `json:"cached_tokens"`
		CacheWriteTokens int `json:"cache_write_tokens,omitempty"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

// chatUsageOf adds the cached tokens back in, since OpenAI's prompt count includes them.
func chatUsageOf(u *llm.Usage) *chatUsage {
	if u == nil {
		return nil
	}
	prompt := u.InputTokens + u.CacheReadTokens + u.CacheWriteTokens
	usage := &chatUsage{PromptTokens: prompt, CompletionTokens: u.OutputTokens, TotalTokens: prompt + u.OutputTokens}
	usage.PromptDetails.CachedTokens, usage.PromptDetails.CacheWriteTokens = u.CacheReadTokens, u.CacheWriteTokens
	usage.CompletionDetails.ReasoningTokens = u.ReasoningTokens
	return usage
}

// Reply implements Dialect.
func (OpenAI) Reply(h Head, a Answer) []byte {
	m := llm.Message{Content: a.Content}
	reply := chatReply{Role: llm.RoleAssistant, ReasoningContent: m.Reasoning()}
	for _, call := range m.ToolCalls() {
		reply.ToolCalls = append(reply.ToolCalls, chatToolCall{call.ID, "function", chatFunction{call.Name, call.Arguments}})
	}
	if text := m.Text(); text != "" || reply.ToolCalls == nil {
		reply.Content = &text
	}
	return marshal(&chatCompletion{
		ID: chatIDPrefix + h.CallID, Object: "chat.completion", Created: h.Created, Model: h.Model,
		Choices: [1]chatChoice{{Message: reply, FinishReason: chatFinishes[a.Finish]}}, Usage: chatUsageOf(a.Usage),
	})
}

// NewStream implements Dialect.
func (OpenAI) NewStream(h Head) *Stream {
	head := appendString(append(make([]byte, 0, 256), `data: {"id":`...), chatIDPrefix+h.CallID)
	head = strconv.AppendInt(append(head, `,"object":"chat.completion.chunk","created":`...), h.Created, 10)
	head = append(appendString(append(head, `,"model":`...), h.Model), `,"choices":[`...)
	return &Stream{framer: &chatFramer{head: head, usage: h.StreamUsage}}
}

const (
	chatDeltaStart = `{"index":0,"delta":{`
	chatDeltaEnd   = `},"finish_reason":null}]}` + "\n\n"
)

type chatFramer struct {
	head           []byte // of every event
	before, after  []byte // the text of a delta of the open block
	toolCallsSoFar int
	usage          bool
}

func (f *chatFramer) start(dst []byte) []byte {
	return append(append(dst, f.head...), chatDeltaStart...)
}

func (f *chatFramer) begin(dst []byte) []byte {
	return append(f.start(dst), `"role":"assistant","content":""`+chatDeltaEnd...)
}

func (f *chatFramer) open(dst []byte, b llm.Block) []byte {
	f.before, f.after = f.start(f.before[:0]), f.after[:0]
	switch b.Type {
	case llm.BlockReasoning:
		f.before = append(f.before, `"reasoning_content":`...)
	case llm.BlockToolCall:
		f.before = appendInt(append(f.before, `"tool_calls":[{"index":`...), f.toolCallsSoFar)
		f.toolCallsSoFar++
		dst = appendString(append(append(dst, f.before...), `,"id":`...), b.ID)
		dst = appendString(append(dst, `,"type":"function","function":{"name":`...), b.Name)
		dst = append(dst, `,"arguments":""}}]`+chatDeltaEnd...)
		f.before, f.after = append(f.before, `,"function":{"arguments":`...), append(f.after, `}}]`...)
	default:
		f.before = append(f.before, `"content":`...)
	}
	f.after = append(f.after, chatDeltaEnd...)
	return dst
}

func (f *chatFramer) delta(dst []byte, text string) []byte {
	return append(appendString(append(dst, f.before...), text), f.after...)
}

func (*chatFramer) close(dst []byte) []byte { return dst }

func (f *chatFramer) end(dst []byte, a Answer) []byte {
	dst = append(appendString(append(f.start(dst), `},"finish_reason":`...), chatFinishes[a.Finish]), "}]}\n\n"...)
	if f.usage && a.Usage != nil {
		dst = append(append(dst, f.head...), `],"usage":`...)
		dst = append(append(dst, marshal(chatUsageOf(a.Usage))...), "}\n\n"...)
	}
	return append(dst, "data: [DONE]\n\n"...)
}

// KeepAlive implements Dialect.
func (OpenAI) KeepAlive() string { return ": keep-alive\n\n" }

type chatError struct {
	Error struct {
		Message string      `json:"message"`
		Type    string      `json:"type"`
		Param   *string     `json:"param"`
		Code    string      `json:"code"`
		Failure llm.Failure `json:"llmbus"`
	} `json:"error"`
}

// chatCodes are the codes that OpenAI's clients already branch on.
var chatCodes = map[llm.Code]string{
	llm.CodeRateLimit: "rate_limit_exceeded", llm.CodeQuota: "insufficient_quota",
	llm.CodeAuth: "invalid_api_key", llm.CodeNoRoute: "model_not_found", llm.CodeContextWindow: "context_length_exceeded",
}

// Error implements Dialect.
func (OpenAI) Error(p Problem) (int, []byte) {
	var body chatError
	e := &body.Error
	e.Message, e.Failure = p.Failure.Error(), p.Failure
	e.Code = cmp.Or(chatCodes[p.Failure.Code], strings.ToLower(string(p.Failure.Code)))
	switch {
	case p.Failure.Code == llm.CodeQuota:
		e.Type = e.Code
	case p.Status == http.StatusTooManyRequests:
		e.Type = "rate_limit_error"
	case p.Status >= http.StatusInternalServerError:
		e.Type = "server_error"
	default:
		e.Type = "invalid_request_error"
	}
	if p.Status == statusOverloaded {
		p.Status = http.StatusServiceUnavailable
	}
	return p.Status, marshal(&body)
}

// AppendError implements Dialect.
func (d OpenAI) AppendError(dst []byte, p Problem) []byte {
	_, body := d.Error(p)
	return append(append(append(dst, "data: "...), body...), "\n\n"...)
}
