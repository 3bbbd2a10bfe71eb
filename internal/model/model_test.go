package model

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func simulate(seed uint64, unconditional bool) *world {
	w := newWorld(rand.New(rand.NewPCG(seed, 0)))
	w.unconditional = unconditional
	for range 800 {
		w.step()
	}
	w.settle()
	return w
}

func TestAnyInterleavingGivesOneOutcomeForEachCall(t *testing.T) {
	proptest.Check(t, 300, prop.ForAllNoShrink(func(seed uint64) string {
		if err := simulate(seed, false).check(); err != nil {
			return err.Error()
		}
		return ""
	}, gen.UInt64()))
}

func TestTheSimulationComesToEveryKindOfEnd(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(150) {
		for _, e := range simulate(seed, false).log {
			switch d := e.Data.(type) {
			case *events.Message:
				seen[string(d.Finish.Kind)]++
			case *events.Retry:
				seen["retry "+string(d.Reason)]++
			case *events.Failed:
				seen["failed "+string(d.Reason)]++
			}
		}
	}
	t.Log(seen)
	for _, end := range []string{
		"stop", "tool-calls", "max-tokens", "retry backoff", "retry retry-after", "retry without-images", "retry not-retryable",
		"retry retries-spent", "failed stopped", "failed not-retryable", "failed retries-spent",
	} {
		if seen[end] == 0 {
			t.Errorf("no run came to %q", end)
		}
	}
}

func TestWithoutTheAppendConditionTheChecksFail(t *testing.T) {
	for seed := range uint64(10) {
		if err := simulate(seed, true).check(); !errors.Is(err, events.ErrBreach) {
			t.Errorf("seed %d: %v, want a breach", seed, err)
		}
	}
}

func (w *world) check() error {
	var file []byte
	for _, e := range w.log {
		var err error
		if file, err = events.AppendLines(file, e); err != nil {
			return err
		}
	}
	if err := errors.Join(events.Verify(events.ReadFile(bytes.NewReader(file))).Err(), w.checkOutcomes(), w.checkRequests()); err != nil {
		return fmt.Errorf("%w\n%s", err, file)
	}
	return nil
}

// checkOutcomes counts for itself, so as not to rest on the verifier alone.
func (w *world) checkOutcomes() error {
	var requests, outcomes []string
	for _, e := range w.log {
		switch d := e.Data.(type) {
		case *events.Request:
			requests = append(requests, d.CallID)
		case *events.Message:
			outcomes = append(outcomes, d.CallID)
		case *events.Failed:
			outcomes = append(outcomes, d.CallID)
			if d.Failure.Code == llm.CodeAborted && !w.cancelled[d.CallID] {
				return fmt.Errorf("call %s was aborted, and nobody cancelled it", d.CallID)
			}
		}
	}
	if !slices.Equal(requests, outcomes) || len(slices.Compact(slices.Sorted(slices.Values(requests)))) != len(requests) {
		return fmt.Errorf("the calls are %v, and the outcomes are of %v", requests, outcomes)
	}
	return nil
}

// checkRequests holds the provider to one request for each attempt, with no word of a failed one in it.
func (w *world) checkRequests() error {
	owners, won := map[events.AttemptRef]string{}, map[string]bool{}
	for _, e := range w.log {
		switch d := e.Data.(type) {
		case *events.Attempt:
			owners[d.AttemptRef] = d.Owner
		case *events.Message:
			won[owners[d.AttemptRef]] = true
		}
	}
	for attempt, requests := range w.sent {
		if owners[attempt] == "" || len(requests) != 1 {
			return fmt.Errorf("the provider got %d requests for %+v, of owner %q", len(requests), attempt, owners[attempt])
		}
		for _, m := range requests[0].Messages {
			if m.Role == llm.RoleAssistant && !won[m.Text()] {
				return fmt.Errorf("%+v sent the text %q of an attempt that did not succeed", attempt, m.Text())
			}
		}
	}
	return nil
}
