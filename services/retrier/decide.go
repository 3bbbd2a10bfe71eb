package retrier

import (
	"github.com/llmbus/llmbus/internal/images"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// Decide returns what follows a failed attempt: a retry, a switch of route, or
// the call's failure. In any other state it returns nothing. random is in [0, 1).
func Decide(s *events.State, random float64) []events.Data {
	if s.Phase() != events.Errored {
		return nil
	}
	call, attempt := s.Call, s.Call.Attempt
	tries := triesOnRoute(s)
	decision := attempt.Policy.Decide(tries, random)
	next := s.NewRetry(attempt.Route, attempt.Policy, decision.Reason, tries.Failure)
	switch {
	case decision.Retry:
		next.DelayMs = decision.DelayMs
	case decision.FallBack && len(attempt.Fallback) > 0:
		next.Fallback = attempt.Fallback[0]
	default:
		return []events.Data{failed(call, call.Cause(), decision.Reason)}
	}
	return []events.Data{next}
}

// Resume returns the event that ends a retry's wait, and nothing in any other state.
func Resume(s *events.State) []events.Data {
	if s.Phase() != events.Waiting {
		return nil
	}
	return []events.Data{s.Call.Retry.Started()}
}

// Stop returns what ends a cancelled or overdue call that no attempt is running for.
// A finish already stored is left to the assembler, so a success wins.
func Stop(s *events.State, why llm.Failure) []events.Data {
	switch s.Phase() {
	case events.Queued, events.Errored, events.Waiting:
		return []events.Data{failed(s.Call, why, retry.Stopped)}
	default:
		return nil
	}
}

func failed(call *events.Call, failure llm.Failure, reason retry.Reason) *events.Failed {
	return &events.Failed{
		AttemptRef: call.LastAttempt(), Labels: call.Labels, RequestedAt: call.Timing.RequestedAt,
		Failure: failure, Failures: call.Failures, Reason: reason, CallCost: new(call.Spent.Bill()),
	}
}

func triesOnRoute(s *events.State) retry.Tries {
	call := s.Call
	latest := call.Failures[len(call.Failures)-1]
	tries := retry.Tries{Failure: latest.Failure, Retries: call.RouteRetries}
	for _, f := range call.Failures {
		if f.Route == latest.Route && f.Failure.Code == latest.Failure.Code {
			tries.SameCode++
		}
	}
	if call.Attempt.Policy.DropImagesOn413 && !call.DropImages {
		_, imageCount := images.Drop(s.ProviderRequest().Messages)
		tries.HasImages = imageCount > 0
	}
	return tries
}
