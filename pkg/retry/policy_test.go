package retry_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// promises are what the manual says of each preset, apart from the code that makes them.
var promises = map[string]struct {
	retries                  int
	firstMs, limitMs, jitter float64
	longestRetryAfterMs      int64
}{
	"normal":      {2, 500, 10_000, 0.1, 60_000},
	"always":      {math.MaxInt, 500, 10_000, 0.1, math.MaxInt64},
	"grok-build":  {14, 2_000, 30_000, 0.2, 60_000},
	"claude-code": {10, 500, 32_000, 0.1, math.MaxInt64},
}

var passing = []llm.Code{llm.CodeEmptyResponse, llm.CodeRateLimit, llm.CodeServer, llm.CodeTimeout, llm.CodeTransport}

func preset(t *testing.T, name string) retry.Policy {
	t.Helper()
	p, err := retry.Preset(name)
	if err == nil {
		err = p.Validate()
	}
	if err != nil || p.Mode != name {
		t.Fatalf("preset %s has mode %q: %v", name, p.Mode, err)
	}
	return p
}

func TestDelaysStayOnTheirCurve(t *testing.T) {
	for name, promise := range promises {
		p := preset(t, name)
		proptest.Check(t, 500, prop.ForAll(func(retries int, random float64) bool {
			d := p.Decide(retry.Tries{Failure: llm.Failure{Code: llm.CodeServer}, Retries: retries, SameCode: retries + 1}, random)
			if retries >= promise.retries {
				return d == retry.Decision{Reason: retry.RetriesSpent, FallBack: true}
			}
			base, delay := min(promise.firstMs*math.Pow(2, float64(retries)), promise.limitMs), float64(d.DelayMs)
			return d.Retry && !d.FallBack && d.Reason == retry.Backoff && delay <= promise.limitMs && math.Abs(delay-base) <= base*promise.jitter+0.5
		}, gen.OneGenOf(gen.IntRange(0, 16), gen.IntRange(0, 1<<30)), gen.Float64Range(0, math.Nextafter(1, 0))))
	}
}

func TestAMoveOutranksTheBudgetAndTheCodes(t *testing.T) {
	for move, want := range map[llm.Move]retry.Decision{
		llm.OtherKey:   {Reason: retry.OtherKey, Retry: true},
		llm.OtherRoute: {Reason: retry.NoFirstChunk, FallBack: true},
	} {
		for _, retries := range []int{0, 9} {
			if got := retry.Normal().Decide(retry.Tries{Failure: llm.Failure{Code: llm.CodeTimeout, MoveTo: move}, Retries: retries}, 0); got != want {
				t.Errorf("a move to another %s after %d retries gives %+v", move, retries, got)
			}
		}
	}
}

func TestJitterUsesItsWholeRange(t *testing.T) {
	for random, want := range map[float64]int64{0: 450, 0.5: 500, 0.9999: 550} {
		if d := retry.Normal().Decide(retry.Tries{Failure: llm.Failure{Code: llm.CodeServer}}, random); d.DelayMs != want {
			t.Errorf("random %v gives %d ms, want %d", random, d.DelayMs, want)
		}
	}
}

func TestARetryAfterIsWaitedOutWholeOrNotAtAll(t *testing.T) {
	for name, promise := range promises {
		p := preset(t, name)
		proptest.Check(t, 200, prop.ForAll(func(afterMs int64) bool {
			d := p.Decide(retry.Tries{Failure: llm.Failure{Code: llm.CodeRateLimit, ProviderRetryAfterMs: afterMs}, SameCode: 1}, 0)
			if afterMs > promise.longestRetryAfterMs {
				return d == retry.Decision{Reason: retry.RetryAfterTooLong, FallBack: true}
			}
			return d == retry.Decision{Reason: retry.RetryAfter, Retry: true, DelayMs: afterMs}
		}, gen.OneGenOf(gen.Int64Range(1, 1000), gen.Int64Range(59_999, 60_001), gen.Int64Range(1, 1<<60))))
	}
}

func TestNoRunOfFailuresOverspendsABudget(t *testing.T) {
	codes := slices.Concat(passing, passing, passing, passing, passing, passing, llm.ProviderCodes(), []llm.Code{llm.CodeAborted, llm.CodeNoRoute})
	for name, promise := range promises {
		p := preset(t, name)
		proptest.Check(t, 300, prop.ForAll(func(picks []int) bool {
			seen := map[llm.Code]int{}
			for retries, i := range picks {
				code := codes[i]
				seen[code]++
				retryable := slices.Contains(passing, code) || name == "always" && slices.Contains(llm.ProviderCodes(), code)
				want := retryable && retries < promise.retries && (name != "grok-build" || code != llm.CodeRateLimit || seen[code] < 2)
				d := p.Decide(retry.Tries{Failure: llm.Failure{Code: code}, Retries: retries, SameCode: seen[code]}, 0.5)
				if d.Retry != want || !want {
					return d.Retry == want && d.DelayMs == 0
				}
			}
			return true
		}, gen.SliceOf(gen.IntRange(0, len(codes)-1))))
	}
}

func TestGrokBuildWaitsFiveAndAHalfMinutesInAll(t *testing.T) {
	var totalMs int64
	for retries := range 20 {
		totalMs += preset(t, "grok-build").Decide(retry.Tries{Failure: llm.Failure{Code: llm.CodeServer}, Retries: retries}, 0.5).DelayMs
	}
	if totalMs != 330_000 {
		t.Errorf("it waits %d ms", totalMs)
	}
}

func TestWhatFollowsAFailureThatIsNotBackedOffFrom(t *testing.T) {
	tooLarge := llm.Failure{Code: llm.CodeInvalidRequest, Status: 413}
	filtering := retry.Normal()
	filtering.RetryOn = []llm.Code{llm.CodeContentFilter}
	failure := func(code llm.Code) retry.Tries { return retry.Tries{Failure: llm.Failure{Code: code}, Retries: 2} }
	invalid := func(status int, unsupported string) retry.Tries {
		return retry.Tries{Failure: llm.Failure{Code: llm.CodeInvalidRequest, Status: status, Unsupported: unsupported}}
	}
	elsewhere := retry.Decision{Reason: retry.NotRetryable, FallBack: true}
	for _, c := range []struct {
		policy retry.Policy
		tries  retry.Tries
		want   retry.Decision
	}{
		{preset(t, "grok-build"), retry.Tries{Failure: tooLarge, HasImages: true, Retries: 14}, retry.Decision{Reason: retry.WithoutImages, Retry: true}},
		{preset(t, "grok-build"), retry.Tries{Failure: tooLarge}, elsewhere},
		{retry.Normal(), retry.Tries{Failure: tooLarge, HasImages: true}, elsewhere},
		{retry.Normal(), invalid(404, ""), elsewhere},
		{retry.Normal(), invalid(308, ""), elsewhere},
		{retry.Normal(), invalid(400, "model"), elsewhere},
		{preset(t, "always"), invalid(0, "options.stop"), elsewhere},
		{retry.Normal(), invalid(400, ""), retry.Decision{Reason: retry.NotRetryable}},
		{retry.Normal(), invalid(422, ""), retry.Decision{Reason: retry.NotRetryable}},
		{retry.Normal(), invalid(0, ""), retry.Decision{Reason: retry.NotRetryable}},
		{retry.Normal(), failure(llm.CodeMalformed), elsewhere},
		{retry.Normal(), failure(llm.CodeNoRoute), elsewhere},
		{preset(t, "always"), failure(llm.CodeAborted), retry.Decision{Reason: retry.Stopped}},
		{preset(t, "always"), failure(llm.CodeDeadline), retry.Decision{Reason: retry.Stopped}},
		{preset(t, "always"), failure(llm.CodeStorageFull), retry.Decision{Reason: retry.NotRetryable}},
		{retry.Normal(), failure(llm.CodeQuota), retry.Decision{Reason: retry.NotRetryable, FallBack: true}},
		{retry.Normal(), failure(llm.CodeContentFilter), retry.Decision{Reason: retry.NotRetryable}},
		{retry.Normal(), failure(llm.CodeReplayMismatch), retry.Decision{Reason: retry.NotRetryable}},
		{filtering, failure(llm.CodeContentFilter), retry.Decision{Reason: retry.RetriesSpent}},
	} {
		if got := c.policy.Decide(c.tries, 0.5); got != c.want {
			t.Errorf("%s after %+v: %+v, want %+v", c.policy.Mode, c.tries, got, c.want)
		}
	}
}

func TestAPolicyThatMakesNoSenseIsRefusedByName(t *testing.T) {
	for _, c := range []struct {
		want  string
		spoil func(*retry.Policy)
	}{
		{"maxRetries", func(p *retry.Policy) { p.MaxRetries = -2 }},
		{"maxRetryAfter", func(p *retry.Policy) { p.MaxRetryAfterMs = -2 }},
		{"initialDelay", func(p *retry.Policy) { p.InitialDelayMs = -1 }},
		{"initialDelay", func(p *retry.Policy) { p.MaxDelayMs = 499 }},
		{"jitter", func(p *retry.Policy) { p.Jitter = 1.5 }},
		{"jitter", func(p *retry.Policy) { p.Jitter = math.NaN() }},
		{"maxAttemptsOn SERVER", func(p *retry.Policy) { p.MaxAttemptsOn = map[llm.Code]int{llm.CodeServer: 0} }},
		{"maxAttemptsOn AUTH", func(p *retry.Policy) { p.MaxAttemptsOn = map[llm.Code]int{llm.CodeAuth: 2} }},
		{"retryOn", func(p *retry.Policy) { p.RetryOn = []llm.Code{llm.CodeAborted} }},
	} {
		p := retry.Normal()
		c.spoil(&p)
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gives %v, want %s", p, err, c.want)
		}
	}
	if _, err := retry.Preset("eager"); err == nil || !strings.Contains(err.Error(), "grok-build") {
		t.Errorf("an unknown preset gives %v", err)
	}
}
