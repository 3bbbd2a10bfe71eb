package dialect

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	statusClientClosed = 499 // nginx's, for a request that was cancelled
	statusOverloaded   = 529 // Anthropic's
)

// Problem is a failure with the HTTP status that reports it. A *Problem is an error.
type Problem struct {
	Status  int
	Failure llm.Failure
	Code    string // one that the dialect's SDKs act on, if there is one
	Param   string // the field at fault, where SDKs look for that
}

func (p *Problem) Error() string { return p.Failure.Error() }

// message is the failure's text. Clients shorten their conversation on their own vendor's words for an overflow, whoever served them.
func (p *Problem) message(overflow string) string {
	f := p.Failure
	if f.Code == llm.CodeContextWindow && !strings.Contains(f.Message, overflow) {
		f.Message = overflow + ": " + f.Message
	}
	return f.Error()
}

// Refusal returns the problem of a request that the gateway itself turns down.
func Refusal(status int, format string, args ...any) *Problem {
	code := llm.CodeInvalidRequest
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		code = llm.CodeAuth
	}
	return &Problem{Status: status, Failure: *llm.Failf(code, format, args...)}
}

// BadRequest returns the problem of a request that a codec could not read. One that the codec passed on stays as it is.
func BadRequest(err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	p := Refusal(http.StatusBadRequest, "%v", err)
	if refusal, ok := errors.AsType[*codec.Refusal](err); ok {
		p.Code = refusal.Code
	}
	return p
}

// statuses gives each code's status, then the provider's statuses that say more and are passed on.
var statuses = map[llm.Code][]int{
	llm.CodeEmptyResponse:  {http.StatusBadGateway},
	llm.CodeTransport:      {http.StatusBadGateway},
	llm.CodeMalformed:      {http.StatusBadGateway},
	llm.CodeServer:         {http.StatusBadGateway, http.StatusInternalServerError, http.StatusServiceUnavailable, statusOverloaded},
	llm.CodeRateLimit:      {http.StatusTooManyRequests},
	llm.CodeQuota:          {http.StatusTooManyRequests},
	llm.CodeTimeout:        {http.StatusGatewayTimeout},
	llm.CodeDeadline:       {http.StatusGatewayTimeout},
	llm.CodeAuth:           {http.StatusUnauthorized, http.StatusForbidden},
	llm.CodeContextWindow:  {http.StatusBadRequest},
	llm.CodeContentFilter:  {http.StatusBadRequest},
	llm.CodeInvalidRequest: {http.StatusBadRequest, http.StatusNotFound, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity},

	llm.CodeAborted:           {statusClientClosed},
	llm.CodeStorageFull:       {http.StatusInsufficientStorage},
	llm.CodeBudgetExceeded:    {http.StatusPaymentRequired},
	llm.CodeNoRoute:           {http.StatusNotFound},
	llm.CodeMissingCredential: {http.StatusInternalServerError},
	llm.CodeReplayMismatch:    {http.StatusBadRequest}, // some SDKs retry a 409, whatever X-Should-Retry says
}

// ProblemOf gives a failure its status. Trouble with the bus itself is 503.
func ProblemOf(f llm.Failure) Problem {
	switch fitting := statuses[f.Code]; {
	case fitting == nil:
		return Problem{Status: http.StatusServiceUnavailable, Failure: f}
	case slices.Contains(fitting, f.Status):
		return Problem{Status: f.Status, Failure: f}
	default:
		return Problem{Status: fitting[0], Failure: f}
	}
}
