package explain_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

const maxSkew = 300

// randomSession returns a log whose writers' clocks disagree, and how long each attempt really took.
func randomSession(r *rand.Rand) (s *script, took []explain.Ms) {
	s = newScript()
	for i := range s.skew {
		s.skew[i] = r.Int64N(maxSkew)
	}
	scale := []int64{3, 100, 3000, 500_000}[r.IntN(4)]
	ms := func() int64 { return r.Int64N(scale) }
	for range 1 + r.IntN(4) {
		if s.ref.Turn > 0 && r.IntN(2) == 0 {
			s.result(ms())
		} else {
			s.prompt(ms(), "hi")
		}
		if r.IntN(5) == 0 {
			s.wait(0, retry.Cooldown, "backup")
		}
		for ended := false; !ended; {
			began := s.attempt(ms(), "main").now
			for range r.IntN(4) {
				s.text(ms(), "word")
			}
			took = append(took, explain.Ms(s.pass(ms()).now-began))
			fate := r.IntN(7)
			switch ended = fate < 4; fate {
			case 0:
				s.usage(3, 4).answer(0, ms(), weather)
			case 1:
				s.fail(0, llm.CodeAborted).giveUp(ms(), llm.CodeAborted)
			case 2:
				s.fail(0, llm.CodeAuth).giveUp(ms(), llm.CodeAuth)
			case 3:
				s.fail(0, llm.CodeServer).schedule(scale, retry.Backoff, "").giveUp(ms(), llm.CodeDeadline)
			case 4:
				s.fail(0, llm.CodeQuota).wait(0, retry.NotRetryable, "backup")
			default:
				s.usage(1, 1).fail(0, llm.CodeTransport).wait(ms(), retry.Backoff, "")
			}
		}
	}
	return s, took
}

var (
	spokenTime   = regexp.MustCompile(`(\d+ h )?(\d+ min )?[\d.]+ m?s\b`)
	asGoDuration = strings.NewReplacer(" ", "", "min", "m")
)

// checkCost checks the parts both as numbers and as the sentence rounds them.
func checkCost(c explain.Cost) error {
	var sum explain.Ms
	for _, ms := range c.Parts {
		sum += ms
	}
	var rest time.Duration
	for i, said := range spokenTime.FindAllString(c.Summary, -1) {
		d, err := time.ParseDuration(asGoDuration.Replace(said))
		if err != nil {
			return err
		}
		if i > 0 {
			d = -d
		} else if off := d - time.Duration(c.TotalMs)*time.Millisecond; off.Abs() > time.Second/2 {
			return fmt.Errorf("%q is not about %d ms", c.Summary, c.TotalMs)
		}
		rest += d
	}
	if sum != c.TotalMs || rest != 0 {
		return fmt.Errorf("%v and %q do not add up to %d ms", c.Parts, c.Summary, c.TotalMs)
	}
	return nil
}

func checkAddsUp(a explain.Analysis) error {
	errs := []error{checkCost(a.Cost)}
	var span explain.Ms
	for _, call := range a.Calls {
		if call.Before != nil {
			span += call.Before.DurationMs
		}
		if call.StartedAt != a.Calls[0].StartedAt+int64(span) {
			errs = append(errs, fmt.Errorf("the call at seq %d does not begin where the gap before it ends", call.Seq))
		}
		var at explain.Ms
		for _, s := range call.Segments {
			if s.StartMs != at || s.DurationMs < 0 {
				errs = append(errs, fmt.Errorf("segment %+v does not follow on at %d", s, at))
			}
			at += s.DurationMs
		}
		byAttempt := call.Parts[explain.Queued] + call.Parts[explain.Closing]
		for _, attempt := range call.Attempts {
			byAttempt += attempt.DurationMs + attempt.WaitMs
			paced := 0
			for _, n := range attempt.Pace.Chunks {
				paced += n
			}
			if paced != attempt.Chunks || len(attempt.Pace.Chunks) > 64 {
				errs = append(errs, fmt.Errorf("pace %v is not that of %d chunks", attempt.Pace, attempt.Chunks))
			}
		}
		if at != call.TotalMs || byAttempt != call.TotalMs {
			errs = append(errs, fmt.Errorf("segments make %d and attempts %d, of %d", at, byAttempt, call.TotalMs))
		}
		errs, span = append(errs, checkCost(call.Cost)), span+call.TotalMs
	}
	if span != a.TotalMs+a.IdleMs {
		errs = append(errs, fmt.Errorf("the session spans %d, not %d and %d idle", span, a.TotalMs, a.IdleMs))
	}
	return errors.Join(errs...)
}

// checkAsItGrows also looks in after some of the events, as a live view does.
func checkAsItGrows(r *rand.Rand, log []events.Event, now time.Time) (last explain.Analysis, err error) {
	a := explain.Analyzer{Quote: func(int) int { return 8 }}
	for i, e := range log {
		if a.Add(e); i < len(log)-1 && r.IntN(12) > 0 {
			continue
		}
		last = a.Analysis(time.Time{})
		if err := errors.Join(checkAddsUp(a.Analysis(now)), checkAddsUp(last)); err != nil {
			return last, err
		}
	}
	return last, nil
}

func TestThePartsAddUpWhateverTheClocks(t *testing.T) {
	proptest.Check(t, 200, prop.ForAll(func(seed uint64) (bool, error) {
		r := rand.New(rand.NewPCG(seed, 0))
		s, took := randomSession(r)
		a, err := checkAsItGrows(r, s.log, time.UnixMilli(s.now))
		if err != nil {
			return false, err
		}
		var found []explain.Ms
		for _, call := range a.Calls {
			for _, attempt := range call.Attempts {
				found = append(found, attempt.DurationMs)
			}
		}
		if !slices.Equal(found, took) {
			return false, fmt.Errorf("attempts took %v, and were found to take %v", took, found)
		}
		truth := s.now - (s.log[1].Time.UnixMilli() - s.skew[client])
		if off := int64(a.TotalMs+a.IdleMs) - truth; off < -maxSkew || off > maxSkew {
			return false, fmt.Errorf("the whole is %d ms off, more than the clocks are", off)
		}
		return true, nil
	}, gen.UInt64()))
}

func TestThePartsAddUpInALogThatBreaksTheRules(t *testing.T) {
	proptest.Check(t, 200, prop.ForAll(func(seed uint64) (bool, error) {
		r := rand.New(rand.NewPCG(seed, 0))
		s, _ := randomSession(r)
		s.log[0].Data.(*events.Header).Version = r.IntN(2)
		own := s.log[1:]
		for range 1 + r.IntN(10) {
			own[r.IntN(len(own))] = own[r.IntN(len(own))]
		}
		_, err := checkAsItGrows(r, s.log, time.UnixMilli(s.now))
		err = errors.Join(err, checkAddsUp(s.explain()))
		return err == nil, err
	}, gen.UInt64()))
}
