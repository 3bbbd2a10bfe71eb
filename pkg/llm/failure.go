package llm

import "fmt"

// Code says why an attempt or a call failed. Codes are stable; programs branch on them.
type Code string

// Codes that report what a provider did.
const (
	CodeEmptyResponse  Code = "EMPTY_RESPONSE"
	CodeRateLimit      Code = "RATE_LIMIT"
	CodeServer         Code = "SERVER"
	CodeTimeout        Code = "TIMEOUT"
	CodeTransport      Code = "TRANSPORT"
	CodeAuth           Code = "AUTH"
	CodeQuota          Code = "QUOTA"
	CodeContextWindow  Code = "CONTEXT_WINDOW_EXCEEDED"
	CodeInvalidRequest Code = "INVALID_REQUEST"
	CodeContentFilter  Code = "CONTENT_FILTER"
	CodeMalformed      Code = "MALFORMED_RESPONSE"
)

// Codes that llmbus raises itself.
const (
	CodeAborted           Code = "ABORTED"
	CodeDeadline          Code = "DEADLINE"
	CodeStorageFull       Code = "STORAGE_FULL"
	CodeNoRoute           Code = "NO_ROUTE"
	CodeMissingCredential Code = "MISSING_CREDENTIAL"
	CodeBudgetExceeded    Code = "BUDGET_EXCEEDED"
	CodeReplayMismatch    Code = "REPLAY_MISMATCH"
)

// ProviderCodes lists the codes that report what a provider did.
func ProviderCodes() []Code {
	return []Code{
		CodeEmptyResponse, CodeRateLimit, CodeServer, CodeTimeout, CodeTransport, CodeAuth,
		CodeQuota, CodeContextWindow, CodeInvalidRequest, CodeContentFilter, CodeMalformed,
	}
}

// Failure is a fact about an attempt, as data that survives the bus. A *Failure is an error.
type Failure struct {
	Code                 Code   `json:"code"`
	Message              string `json:"message"` // for people; free to change
	Status               int    `json:"status,omitempty"`
	ProviderRetryAfterMs int64  `json:"providerRetryAfterMs,omitempty"`
	RequestID            string `json:"requestId,omitempty"`
	// Unsupported names the field of an INVALID_REQUEST that the route cannot express, though another may.
	Unsupported string `json:"unsupported,omitempty"`
	// MoveTo, if set, says that the call should go on elsewhere at once, whatever its retry policy says of the code.
	MoveTo Move `json:"moveTo,omitempty"`
}

// Move is where a call goes next.
type Move string

// The moves.
const (
	OtherKey   Move = "key"   // another key or deployment of the same route
	OtherRoute Move = "route" // the next fallback
)

// Failf returns a failure with a formatted message.
func Failf(code Code, format string, args ...any) *Failure {
	return &Failure{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (f *Failure) Error() string { return string(f.Code) + ": " + f.Message }
