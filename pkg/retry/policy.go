// Package retry holds retry policies and the pure decision that follows a failed attempt.
package retry

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Unlimited lifts the limit of MaxRetries or MaxRetryAfterMs.
const Unlimited = -1

// Policy says which failures of one route are retried, how often and how soon.
// Each attempt records its policy, so the retrier needs no configuration.
type Policy struct {
	// Mode is the preset that the policy began as. It is a label and decides nothing.
	Mode       string     `json:"mode"`
	MaxRetries int        `json:"maxRetries"`
	RetryOn    []llm.Code `json:"retryOn"`

	// The wait doubles from InitialDelayMs, varies by the fraction Jitter, and never passes MaxDelayMs.
	InitialDelayMs int64   `json:"initialDelayMs"`
	MaxDelayMs     int64   `json:"maxDelayMs"`
	Jitter         float64 `json:"jitter"`

	// A provider's Retry-After replaces the backoff up to this; after a longer one, the route gives up.
	MaxRetryAfterMs int64 `json:"maxRetryAfterMs"`
	// MaxAttemptsOn caps how many attempts may end in one code.
	MaxAttemptsOn map[llm.Code]int `json:"maxAttemptsOn,omitempty"`
	// DropImagesOn413 resends once without images after HTTP 413, outside the budget.
	DropImagesOn413 bool `json:"dropImagesOn413,omitempty"`
}

// Normal is the default policy: two retries of the failures that tend to pass.
func Normal() Policy {
	return Policy{
		Mode:           "normal",
		MaxRetries:     2,
		RetryOn:        []llm.Code{llm.CodeEmptyResponse, llm.CodeRateLimit, llm.CodeServer, llm.CodeTimeout, llm.CodeTransport},
		InitialDelayMs: 500, MaxDelayMs: 10_000, Jitter: 0.1,
		MaxRetryAfterMs: 60_000,
	}
}

// Preset returns the policy of that name.
func Preset(name string) (Policy, error) {
	p := Normal()
	p.Mode = name
	switch name {
	case "normal":
	case "always":
		p.MaxRetries, p.MaxRetryAfterMs, p.RetryOn = Unlimited, Unlimited, llm.ProviderCodes()
	case "grok-build":
		p.MaxRetries, p.InitialDelayMs, p.MaxDelayMs, p.Jitter = 14, 2_000, 30_000, 0.2
		p.MaxAttemptsOn = map[llm.Code]int{llm.CodeRateLimit: 2}
		p.DropImagesOn413 = true
	case "claude-code":
		p.MaxRetries, p.MaxDelayMs, p.MaxRetryAfterMs = 10, 32_000, Unlimited
	default:
		return Policy{}, fmt.Errorf("unknown retry preset %q: want normal, always, grok-build or claude-code", name)
	}
	return p, nil
}

// Validate reports the first invalid value.
func (p Policy) Validate() error {
	switch {
	case p.MaxRetries < Unlimited:
		return errors.New("maxRetries must not be negative")
	case p.MaxRetryAfterMs < Unlimited:
		return errors.New("maxRetryAfter must not be negative")
	case p.InitialDelayMs < 0 || p.MaxDelayMs < p.InitialDelayMs:
		return errors.New("initialDelay must be between zero and maxDelay")
	case !(p.Jitter >= 0 && p.Jitter <= 1):
		return errors.New("jitter must be between 0 and 1")
	}
	for code, limit := range p.MaxAttemptsOn {
		if limit < 1 || !slices.Contains(p.RetryOn, code) {
			return fmt.Errorf("maxAttemptsOn %s must be at least 1, for a code that is retried", code)
		}
	}
	for _, code := range p.RetryOn {
		if !slices.Contains(llm.ProviderCodes(), code) {
			return fmt.Errorf("retryOn cannot hold %q: want one of %v", code, llm.ProviderCodes())
		}
	}
	return nil
}

// Reason says why a call goes on, or why it does not.
type Reason string

// Why another attempt follows on the same route.
const (
	Backoff       Reason = "backoff"
	RetryAfter    Reason = "retry-after"
	WithoutImages Reason = "without-images"
	OtherKey      Reason = "other-key" // or another deployment; outside the budget
)

// Why a route is left: for the next fallback, or for good.
const (
	NotRetryable      Reason = "not-retryable"
	RetriesSpent      Reason = "retries-spent"
	RetryAfterTooLong Reason = "retry-after-too-long"
	Cooldown          Reason = "cooldown"
	NoFirstChunk      Reason = "no-first-chunk"
	Stopped           Reason = "stopped" // by a cancel or a deadline
)

// Tries sums up one call's attempts on one route.
type Tries struct {
	Failure   llm.Failure // the latest
	Retries   int         // charged to the budget so far
	SameCode  int         // attempts that ended in the latest failure's code, itself included
	HasImages bool        // the latest attempt sent some
}

// Decision is what follows a failed attempt.
type Decision struct {
	Reason   Reason
	Retry    bool // on the same route, after DelayMs
	DelayMs  int64
	FallBack bool // the route gives up, and another may help
}

// Decide says what follows the latest failure. random is in [0, 1).
func (p Policy) Decide(t Tries, random float64) Decision {
	f := t.Failure
	limit, capped := p.MaxAttemptsOn[f.Code]
	switch {
	case p.DropImagesOn413 && t.HasImages && f.Status == http.StatusRequestEntityTooLarge:
		return Decision{Reason: WithoutImages, Retry: true}
	case f.Code == llm.CodeAborted || f.Code == llm.CodeDeadline:
		return Decision{Reason: Stopped}
	case f.MoveTo == llm.OtherKey:
		return Decision{Reason: OtherKey, Retry: true}
	case f.MoveTo == llm.OtherRoute:
		return Decision{Reason: NoFirstChunk, FallBack: true}
	case !slices.Contains(p.RetryOn, f.Code), f.Unsupported != "" && f.Status == 0: // the route cannot express the request, and never will
		return giveUp(NotRetryable, f)
	case p.MaxRetries != Unlimited && t.Retries >= p.MaxRetries, capped && t.SameCode >= limit:
		return giveUp(RetriesSpent, f)
	case f.ProviderRetryAfterMs <= 0:
		return Decision{Reason: Backoff, Retry: true, DelayMs: p.backoffMs(t.Retries, random)}
	case p.MaxRetryAfterMs != Unlimited && f.ProviderRetryAfterMs > p.MaxRetryAfterMs:
		return giveUp(RetryAfterTooLong, f)
	default:
		return Decision{Reason: RetryAfter, Retry: true, DelayMs: f.ProviderRetryAfterMs}
	}
}

func giveUp(reason Reason, f llm.Failure) Decision {
	return Decision{Reason: reason, FallBack: isRoutesFault(f)}
}

// isRoutesFault reports whether another route may do better, since the request is not what is wrong.
func isRoutesFault(f llm.Failure) bool {
	switch f.Code {
	case llm.CodeInvalidRequest:
		// Any other status speaks of the address, the model or the server's own limits.
		return f.Unsupported != "" || !slices.Contains([]int{0, http.StatusBadRequest, http.StatusUnprocessableEntity}, f.Status)
	case llm.CodeContentFilter:
		return false
	case llm.CodeMissingCredential, llm.CodeNoRoute:
		return true
	default:
		return slices.Contains(llm.ProviderCodes(), f.Code)
	}
}

func (p Policy) backoffMs(retries int, random float64) int64 {
	limit := float64(p.MaxDelayMs)
	base := min(math.Ldexp(float64(p.InitialDelayMs), retries), limit)
	return int64(math.Round(min(base*(1+p.Jitter*(2*random-1)), limit)))
}
