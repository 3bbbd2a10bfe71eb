package compare

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/aymanbagabas/go-udiff"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Report compares side A with side B.
type Report struct {
	Calls []Pair `json:"calls"`
	Total Total  `json:"total"`
}

// Difference is a way in which two calls differ.
type Difference string

// The differences.
const (
	OnlyInA Difference = "only-in-a"
	OnlyInB Difference = "only-in-b"
	// Outcome is a failure on one side only, two different failures, or a reply that was cut off on one side only.
	Outcome Difference = "outcome"
	Tools   Difference = "tools"
	Text    Difference = "text"
)

// Pair is a call and its counterpart.
type Pair struct {
	// Session is A's name for it, if A has it.
	Session     string       `json:"session"`
	Number      int          `json:"number"`
	Differences []Difference `json:"differences"`
	A           *Call        `json:"a,omitempty"`
	B           *Call        `json:"b,omitempty"`
	// Removed are the tool calls that only A made, and Added those that only B made.
	Removed []ToolCall `json:"removedToolCalls,omitempty"`
	Added   []ToolCall `json:"addedToolCalls,omitempty"`
	// TextDiff is a unified diff.
	TextDiff string `json:"textDiff,omitempty"`
}

// Total counts the pairs, and adds up each side.
type Total struct {
	Sessions int `json:"sessions"`
	Calls    int `json:"calls"`
	Same     int `json:"same"`
	// Differences counts the pairs that have each.
	Differences map[Difference]int `json:"differences"`
	A           Side               `json:"a"`
	B           Side               `json:"b"`
}

// Side adds up the calls of one side.
type Side struct {
	Calls  int `json:"calls"`
	Failed int `json:"failed"`
	// Models has each route/model that ended a call, which shows a fallback.
	Models []string `json:"models"`
	Spent
}

func (s *Side) add(c *Call) {
	if c == nil {
		return
	}
	s.Calls, s.Spent = s.Calls+1, s.Add(c.Spent)
	if c.Failure != nil {
		s.Failed++
	}
	if model := c.Route + "/" + c.Model; !slices.Contains(s.Models, model) {
		s.Models = append(s.Models, model)
	}
}

// Sessions pairs each session of a with one of b, and their calls by number.
func Sessions(a, b []Session) Report {
	r := Report{Calls: []Pair{}, Total: Total{Differences: map[Difference]int{}, A: Side{Models: []string{}}, B: Side{Models: []string{}}}}
	isRerun := func(s Session) bool { return s.Rerun }
	withRerun := slices.ContainsFunc(a, isRerun) || slices.ContainsFunc(b, isRerun)
	for _, sessions := range counterparts(a, b) {
		byNumber := map[int][2]*Call{}
		for side, s := range sessions {
			for i, c := range s.Calls {
				if calls := byNumber[c.Number]; !withRerun || c.Unrepeatable == "" {
					calls[side] = &s.Calls[i]
					byNumber[c.Number] = calls
				}
			}
		}
		r.Total.Sessions += min(len(byNumber), 1)
		for _, n := range slices.Sorted(maps.Keys(byNumber)) {
			r.add(pair(Pair{Session: cmp.Or(sessions[0].Name, sessions[1].Name), Number: n, A: byNumber[n][0], B: byNumber[n][1]}))
		}
	}
	return r
}

func (r *Report) add(p Pair) {
	r.Calls = append(r.Calls, p)
	r.Total.Calls++
	r.Total.A.add(p.A)
	r.Total.B.add(p.B)
	if len(p.Differences) == 0 {
		r.Total.Same++
	}
	for _, d := range p.Differences {
		r.Total.Differences[d]++
	}
}

// counterparts pairs sessions by the first of these that they share: the file, the first prompt, its path in the folder, the id.
// The prompt comes early, since two recordings may number their files differently.
// If each side then has one left, those are a pair. Any other gets an empty session.
func counterparts(a, b []Session) [][2]Session {
	pairs, rest := make([][2]Session, len(a)), slices.Clone(b)
	open := make([]int, len(a))
	for i := range a {
		pairs[i][0], open[i] = a[i], i
	}
	for _, key := range []func(Session) string{
		func(s Session) string { return s.File },
		func(s Session) string { return both(s.Prompt, s.Path) },
		func(s Session) string { return both(s.Prompt, s.ID) },
		func(s Session) string { return s.Prompt },
		func(s Session) string { return s.Path },
		func(s Session) string { return s.ID },
	} {
		waiting := map[string][]int{}
		for _, i := range open {
			waiting[key(a[i])] = append(waiting[key(a[i])], i)
		}
		paired := map[int]bool{}
		rest = slices.DeleteFunc(rest, func(s Session) bool {
			queue := waiting[key(s)]
			if key(s) == "" || len(queue) == 0 {
				return false
			}
			pairs[queue[0]][1], paired[queue[0]], waiting[key(s)] = s, true, queue[1:]
			return true
		})
		open = slices.DeleteFunc(open, func(i int) bool { return paired[i] })
	}
	if len(open) == 1 && len(rest) == 1 {
		pairs[open[0]][1], rest = rest[0], nil
	}
	for _, s := range rest {
		pairs = append(pairs, [2]Session{1: s})
	}
	return pairs
}

// both is a key of two parts, and empty unless it has each.
func both(a, b string) string {
	if a == "" || b == "" {
		return ""
	}
	return a + "\x00" + b
}

func pair(p Pair) Pair {
	p.Differences = []Difference{}
	differs := func(d Difference, so bool) bool {
		if so {
			p.Differences = append(p.Differences, d)
		}
		return so
	}
	if differs(OnlyInA, p.B == nil) || differs(OnlyInB, p.A == nil) {
		return p
	}
	if differs(Outcome, p.A.Outcome() != p.B.Outcome()) && (p.A.Failure != nil || p.B.Failure != nil) {
		return p
	}
	p.Removed, p.Added = without(p.A.ToolCalls, p.B.ToolCalls), without(p.B.ToolCalls, p.A.ToolCalls)
	differs(Tools, len(p.Removed)+len(p.Added) > 0)
	if differs(Text, !same(p.A.Text, p.B.Text)) {
		p.TextDiff = udiff.Unified("a", "b", asLines(p.A.Text), asLines(p.B.Text))
	}
	return p
}

// Outcome returns the failure's code, the finish of a reply that is not whole, or "answered".
func (c *Call) Outcome() string {
	switch {
	case c.Failure != nil:
		return string(c.Failure.Code)
	case c.Finish == llm.FinishStop, c.Finish == llm.FinishToolCalls:
		return "answered"
	default:
		return string(c.Finish)
	}
}

// without returns the calls that others lacks. Their order does not count, since a client may run them at once.
func without(calls, others []ToolCall) (rest []ToolCall) {
	others = slices.Clone(others)
	for _, c := range calls {
		i := slices.IndexFunc(others, func(o ToolCall) bool {
			return o.Name == c.Name && same(cmp.Or(o.Arguments, "{}"), cmp.Or(c.Arguments, "{}"))
		})
		if i < 0 {
			rest = append(rest, c)
		} else {
			others = slices.Delete(others, i, i+1)
		}
	}
	return rest
}

// same compares two texts as JSON if both are.
func same(a, b string) bool {
	return a == b || json.Valid([]byte(a)) && json.Valid([]byte(b)) && rawjson.Equal([]byte(a), []byte(b))
}

func asLines(text string) string {
	if text == "" {
		return ""
	}
	return text + "\n"
}
