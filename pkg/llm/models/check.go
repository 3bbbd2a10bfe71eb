package models

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"
)

var (
	allModes    = []Mode{ThinkingOff, ThinkingEffort, ThinkingAdaptive, ThinkingBudget, ThinkingBetweenTools}
	allDialects = []string{"openai-chat", "openai-responses", "anthropic", "gemini"}
	allEfforts  = []string{"minimal", "low", "medium", "high", "xhigh", "max"}
)

// Check finds the first mistake in the user's rows. It returns the keys that lead to it with the error.
func (t Table) Check() ([]string, error) {
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		key := canonical(name)
		if _, err := path.Match(key, ""); key == "" || isPattern(key) && err != nil {
			return []string{name}, errors.New("want a model's name, or a pattern such as qwen*")
		}
		if other, ok := seen[key]; ok {
			return []string{name}, fmt.Errorf("this is the same model as %q", other)
		}
		seen[key] = name
		if field, err := t[name].check(); err != nil {
			return []string{name, field}, err
		}
	}
	return nil, nil
}

// check returns the field at fault with the error.
func (m Model) check() (string, error) {
	_, dateErr := time.Parse(time.DateOnly, m.Retires)
	switch {
	case m.Like != "" && !isBuiltin(m.Like):
		return "like", fmt.Errorf("the built-in table has no model %.80q", m.Like)
	case slices.ContainsFunc(m.Dialects, func(d string) bool { return !slices.Contains(allDialects, d) }):
		return "dialects", fmt.Errorf("want some of %v", allDialects)
	case m.Retires != "" && dateErr != nil:
		return "retires", errors.New("want a date such as 2027-04-01")
	case !(m.MaxTemperature >= 0):
		return "maxTemperature", errors.New("want a number above 0")
	case slices.ContainsFunc(m.Thinking, func(mode Mode) bool { return !slices.Contains(allModes, mode) }):
		return "thinking", fmt.Errorf("want some of %v", allModes)
	case !areEfforts(m.Efforts):
		return "efforts", fmt.Errorf("want some of %v, in that order; for none, list off under thinking", allEfforts)
	case m.MaxEffortWithoutThinking != "" && !slices.Contains(allEfforts, m.MaxEffortWithoutThinking):
		return "maxEffortWithoutThinking", fmt.Errorf("want one of %v", allEfforts)
	case m.MaxChatEffort != "" && !slices.Contains(allEfforts, m.MaxChatEffort):
		return "maxChatEffort", fmt.Errorf("want one of %v", allEfforts)
	case m.MaxBudget > 0 && m.MinBudget > m.MaxBudget:
		return "minBudget", errors.New("it is above maxBudget")
	default:
		return "price", m.Price.Check()
	}
}

// isBuiltin reports whether the table lists the model by name. A family's pattern would also match a misspelt one.
func isBuiltin(name string) bool {
	spellings := spellingsOf(name)
	return slices.ContainsFunc(builtin().Rows, func(r row) bool {
		return slices.ContainsFunc(r.For, func(key string) bool { return slices.Contains(spellings, key) })
	})
}

func areEfforts(levels []string) bool {
	known := slices.DeleteFunc(slices.Clone(allEfforts), func(level string) bool { return !slices.Contains(levels, level) })
	return slices.Equal(levels, known)
}

// Check finds what a price lacks. A nil Price lacks nothing.
func (p *Price) Check() error {
	switch {
	case p == nil:
		return nil
	case !p.complete():
		return errors.New("a price needs both input and output")
	case p.LongContext != nil && (p.LongContext.Above == 0 || !p.LongContext.complete()):
		return errors.New("longContext needs above, input and output")
	case p.OffPeak != nil && (len(p.OffPeak.PeakHours) == 0 || !p.OffPeak.complete()):
		return errors.New("offPeak needs peakHours, input and output")
	case p.OffPeak != nil && (slices.Min(p.OffPeak.PeakHours) < 0 || slices.Max(p.OffPeak.PeakHours) > 23):
		return errors.New("peakHours are from 0 to 23")
	default:
		return nil
	}
}

func (r Rates) complete() bool { return r.Input != nil && r.Output != nil }
