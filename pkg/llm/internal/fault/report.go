// Package fault turns what a provider says about an error into an llm.Failure.
// It serves every dialect, since proxies pass one vendor's errors through another's format.
package fault

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// report is what an error body says, whichever vendor shaped it.
type report struct {
	messages  []string
	codes     []string // most specific first
	status    int      // an HTTP status quoted in the body
	delay     time.Duration
	requestID string
	parameter string // the request's field at fault
}

// FromResponse classifies an error body. status is 0 for an error inside a stream.
func FromResponse(status int, header http.Header, body []byte, now time.Time) *llm.Failure {
	r := readReport(body)
	text := cmp.Or(strings.Join(r.messages, ": "), strings.TrimSpace(string(body)), http.StatusText(status), "the provider reported an error")
	status = cmp.Or(status, r.status)
	delay := retryAfter(header, r.delay, text, now)
	failure := &llm.Failure{
		Code:                 classify(r.codes, text, status, delay > 0),
		Message:              text,
		Status:               status,
		ProviderRetryAfterMs: delay,
		RequestID:            cmp.Or(RequestID(header), r.requestID),
	}
	if failure.Code == llm.CodeInvalidRequest {
		failure.Unsupported = unsupportedField(r.codes, text, r.parameter)
	}
	return failure
}

// RequestID returns the id that the provider's support would ask for.
func RequestID(header http.Header) string {
	for _, name := range []string{
		"X-Request-Id", "Request-Id", "Apim-Request-Id", "X-Amzn-Requestid", "X-Goog-Request-Id",
		"X-Deepseek-Request-Id", "X-Ds-Trace-Id", "Mistral-Correlation-Id", "X-Kong-Request-Id",
	} {
		if id := header.Get(name); id != "" {
			return id
		}
	}
	return ""
}

func readReport(body []byte) (r report) {
	var document any
	if json.Unmarshal(body, &document) == nil { // what is not JSON reports nothing
		r.read(document)
	}
	return r
}

func (r *report) read(value any) {
	switch v := value.(type) {
	case string:
		r.readText(v)
	case []any:
		for _, item := range v {
			r.read(item)
		}
	case map[string]any:
		r.readObject(v)
	}
}

// readText also opens the upstream error that a proxy has quoted as a string.
func (r *report) readText(text string) {
	var quoted map[string]any
	known := len(r.messages)
	if json.Unmarshal([]byte(text), &quoted) == nil {
		r.readObject(quoted)
	}
	text = strings.TrimSpace(text)
	if len(r.messages) == known && text != "" && (known == 0 || r.messages[known-1] != text) {
		r.messages = append(r.messages, text)
	}
}

func (r *report) readObject(object map[string]any) {
	for _, key := range []string{
		"message", "Message", "msg", "response", "choices", "x_groq", "error", "errors", "innererror",
		"detail", "details", "violations", "metadata", "raw",
	} {
		r.read(object[key])
	}
	for _, key := range []string{"quotaId", "reason", "error_code", "code", "error_type", "type", "status", "status_code"} {
		r.readCode(object[key])
	}
	if text, ok := object["retryDelay"].(string); ok {
		r.delay, _ = time.ParseDuration(text)
	}
	for _, key := range []string{"retry_after", "retry_after_seconds"} {
		if seconds, ok := object[key].(float64); ok {
			r.delay = scale(seconds, time.Second)
		}
	}
	if name, ok := object["param"].(string); ok {
		r.parameter = name
	}
	if id, ok := object["request_id"].(string); ok {
		r.requestID = id
	}
}

func (r *report) readCode(value any) {
	code, _ := value.(string)
	if number, ok := value.(float64); ok {
		code = strconv.Itoa(int(number))
	}
	status, _ := strconv.Atoi(code)
	if code == "overloaded_error" {
		status = StatusOverloaded
	}
	if status >= 400 && status < 600 {
		r.status = cmp.Or(r.status, status)
	}
	if code != "" {
		r.codes = append(r.codes, strings.ToLower(separators.Replace(code)))
	}
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// IsReport says whether a JSON body that came with a status of 200 is an error all the same.
func IsReport(body []byte) bool {
	r := readReport(body)
	return len(r.messages) > 0 || r.status != 0
}
