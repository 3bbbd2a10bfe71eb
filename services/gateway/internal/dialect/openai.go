package dialect

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
)

// OpenAI is the dialect of POST /v1/chat/completions.
type OpenAI struct{ openaichat.Codec }

// RequestIDHeader implements Dialect.
func (OpenAI) RequestIDHeader() string { return "X-Request-Id" }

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
	e.Message, e.Failure = p.message("This model's maximum context length is exceeded"), p.Failure
	e.Code = cmp.Or(p.Code, chatCodes[p.Failure.Code], strings.ToLower(string(p.Failure.Code)))
	if p.Param != "" {
		e.Param = &p.Param
	}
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
	return p.Status, rawjson.Marshal(&body)
}

// AppendError implements Dialect.
func (d OpenAI) AppendError(dst []byte, p Problem) []byte {
	_, body := d.Error(p)
	return append(append(append(dst, "data: "...), body...), "\n\n"...)
}
