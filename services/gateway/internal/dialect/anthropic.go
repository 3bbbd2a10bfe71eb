package dialect

import (
	"cmp"
	"net/http"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
)

// Anthropic is the dialect of POST /v1/messages.
type Anthropic struct{ anthropic.Codec }

// RequestIDHeader implements Dialect.
func (Anthropic) RequestIDHeader() string { return "Request-Id" }

// KeepAlive implements Dialect.
func (Anthropic) KeepAlive() string { return "event: ping\ndata: {\"type\":\"ping\"}\n\n" }

type claudeError struct {
	Type  string `json:"type"`
	Error struct {
		Type    string `json:"type"`
		Message string `json:"message"`
		Details struct {
			Code string `json:"error_code"`
		} `json:"details,omitzero"`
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
	body.Error.Type, body.Error.Message, body.Error.Failure = cmp.Or(claudeErrorTypes[p.Status], other), p.message("prompt is too long"), p.Failure
	body.Error.Details.Code = p.Code
	return p.Status, rawjson.Marshal(&body)
}

// AppendError implements Dialect.
func (d Anthropic) AppendError(dst []byte, p Problem) []byte {
	_, body := d.Error(p)
	return append(append(append(dst, "event: error\ndata: "...), body...), "\n\n"...)
}
