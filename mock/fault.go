package mock

import (
	"net/http"
	"strconv"
	"time"
)

// fault is an error reply, in one dialect's terms.
type fault struct {
	status  int
	kind    string // OpenAI's and Anthropic's type; Gemini's status
	code    string // OpenAI's code; Gemini's reason or quota id
	message string
	wait    time.Duration
}

func (x *exchange) fail(f fault) {
	// Gemini asks for its wait in the body. Retry-After has only whole seconds, so a finer wait goes
	// in retry-after-ms alone, which the official OpenAI and Anthropic clients both read.
	switch h := x.response.Header(); {
	case f.wait <= 0 || x.facts.Dialect == Gemini:
	case f.wait%time.Second == 0:
		h.Set("Retry-After", strconv.Itoa(int(f.wait/time.Second)))
	default:
		h.Set("Retry-After-Ms", strconv.FormatInt((f.wait+time.Millisecond-1).Milliseconds(), 10))
	}
	x.sendWhole(f.status, x.dialect.errorType, x.dialect.errorBody(f, x.facts.ID))
}

// reject answers in the dialect's own shape, with a status that no client retries.
func (x *exchange) reject(r rejection) {
	x.response.Header().Set("X-Should-Retry", "false")
	f := x.dialect.faults[InvalidRequest.Behaviour]
	f.status, f.message = r.status, "mock: "+r.reason
	x.fail(f)
}

func (x *exchange) sendWhole(status int, contentType, body string) {
	x.response.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.sendHeaders(status, contentType)
	x.write([]byte(body))
}

// Clients tell some errors apart only by wording, so those messages keep the vendors' key phrases.
const (
	invalidMessage  = "The request has a value that this model does not accept."
	internalMessage = "The server had an error while it was answering."
	tooLargeMessage = "The request body is too large."
)

var openAIFaults = map[Behaviour]fault{
	RateLimit.Behaviour: {status: http.StatusTooManyRequests, kind: "requests", code: "rate_limit_exceeded",
		message: "Rate limit reached on requests per min (RPM)."},
	ServerError.Behaviour: {status: http.StatusInternalServerError, kind: "server_error", message: internalMessage},
	ServiceUnavailable.Behaviour: {status: http.StatusServiceUnavailable, kind: "server_error",
		message: "The engine is overloaded for now."},
	AuthError.Behaviour: {status: http.StatusUnauthorized, kind: "invalid_request_error", code: "invalid_api_key",
		message: "Incorrect API key provided."},
	InvalidRequest.Behaviour: {status: http.StatusBadRequest, kind: "invalid_request_error", message: invalidMessage},
	ContextOverflow.Behaviour: {status: http.StatusBadRequest, kind: "invalid_request_error", code: "context_length_exceeded",
		message: "This model's maximum context length is 128000 tokens, and the input has 131072."},
	QuotaExceeded.Behaviour: {status: http.StatusTooManyRequests, kind: "insufficient_quota", code: "insufficient_quota",
		message: "You exceeded your current quota: see your plan and billing details."},
	PayloadTooLarge.Behaviour: {status: http.StatusRequestEntityTooLarge, kind: "invalid_request_error", message: tooLargeMessage},
}

const statusOverloaded = 529

var anthropicFaults = map[Behaviour]fault{
	RateLimit.Behaviour: {status: http.StatusTooManyRequests, kind: "rate_limit_error",
		message: "This request would exceed your rate limit of 50 requests per minute."},
	ServerError.Behaviour:        {status: http.StatusInternalServerError, kind: "api_error", message: internalMessage},
	ServiceUnavailable.Behaviour: {status: statusOverloaded, kind: "overloaded_error", message: "Overloaded"},
	AuthError.Behaviour:          {status: http.StatusUnauthorized, kind: "authentication_error", message: "invalid x-api-key"},
	InvalidRequest.Behaviour:     {status: http.StatusBadRequest, kind: "invalid_request_error", message: invalidMessage},
	ContextOverflow.Behaviour: {status: http.StatusBadRequest, kind: "invalid_request_error",
		message: "prompt is too long: 204800 tokens > 200000 maximum"},
	QuotaExceeded.Behaviour:   {status: http.StatusPaymentRequired, kind: "billing_error", message: "Your credit balance is too low."},
	PayloadTooLarge.Behaviour: {status: http.StatusRequestEntityTooLarge, kind: "request_too_large", message: tooLargeMessage},
}

// Gemini words a throttle and a spent quota alike; the quota id tells them apart.
var geminiFaults = map[Behaviour]fault{
	RateLimit.Behaviour: {status: http.StatusTooManyRequests, kind: "RESOURCE_EXHAUSTED",
		code: "GenerateRequestsPerMinutePerProjectPerModel", message: "You exceeded your current quota."},
	ServerError.Behaviour:        {status: http.StatusInternalServerError, kind: "INTERNAL", message: internalMessage},
	ServiceUnavailable.Behaviour: {status: http.StatusServiceUnavailable, kind: "UNAVAILABLE", message: "The model is overloaded."},
	AuthError.Behaviour: {status: http.StatusBadRequest, kind: "INVALID_ARGUMENT", code: "API_KEY_INVALID",
		message: "API key not valid."},
	InvalidRequest.Behaviour: {status: http.StatusBadRequest, kind: "INVALID_ARGUMENT", message: invalidMessage},
	ContextOverflow.Behaviour: {status: http.StatusBadRequest, kind: "INVALID_ARGUMENT",
		message: "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576)."},
	QuotaExceeded.Behaviour: {status: http.StatusTooManyRequests, kind: "RESOURCE_EXHAUSTED",
		code: "GenerateRequestsPerDayPerProjectPerModel", message: "You exceeded your current quota."},
	PayloadTooLarge.Behaviour: {status: http.StatusRequestEntityTooLarge, kind: "INVALID_ARGUMENT", message: tooLargeMessage},
}
