// Package redact takes text out of a session's log, so that the log can be shared and still verifies and replays.
//
// It visits every string of every event, so a new field is redacted without a change here.
// Redacting twice gives the same as redacting once. Replay relies on that: a live request holds
// new text beside replies that were redacted when they were recorded.
package redact

import (
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Redactor applies rules to logs and requests. It is safe for concurrent use. A nil Redactor changes nothing.
type Redactor struct {
	rules []rule
	keep  []Kind

	mu sync.Mutex
	// aliases stand in for ids that a rule matches. All logs share them, so that a fork still names its parent.
	aliases  map[string]string
	replaced []int // for each rule
	removed  map[Kind]int
}

// New returns a Redactor for rules of the form REGEXP=>TEXT, or nil if there are none.
// keep names the kinds of content that stay although no rule can see into them.
func New(rules, keep []string) (*Redactor, error) {
	r := &Redactor{aliases: map[string]string{}, replaced: make([]int, len(rules)), removed: map[Kind]int{}}
	for _, text := range rules {
		parsed, err := parseRule(text)
		if err != nil {
			return nil, err
		}
		r.rules = append(r.rules, parsed)
	}
	for _, name := range keep {
		if !slices.Contains(Kinds(), Kind(name)) {
			return nil, fmt.Errorf("cannot keep %.40q: want one of %v", name, Kinds())
		}
		r.keep = append(r.keep, Kind(name))
	}
	if len(rules) == 0 {
		return nil, nil
	}
	return r, nil
}

// Log yields a log's events, redacted, with the seqs and the number of chunks that they had.
// It leaves the given events alone, and holds one attempt's chunks at a time.
func (r *Redactor) Log(log iter.Seq2[events.Event, error]) iter.Seq2[events.Event, error] {
	if r == nil {
		return log
	}
	return func(yield func(events.Event, error) bool) {
		p := r.newPass()
		defer r.add(p)
		p.log(log)(yield)
	}
}

// Request returns a request as a redacted log would hold it, for replay to match. It adds nothing to the Report.
func (r *Redactor) Request(request llm.Request) llm.Request {
	if r == nil {
		return request
	}
	return redacted(r.newPass(), request)
}

// Text returns a text with the rules applied. It adds nothing to the Report.
func (r *Redactor) Text(text string) string {
	if r == nil {
		return text
	}
	return r.newPass().text(text)
}

// pass is the redaction of one log or request.
type pass struct {
	*Redactor
	toolCalls map[string]string // each id, and what stands in for it
	replaced  []int
	removed   map[Kind]int
}

func (r *Redactor) newPass() *pass {
	return &pass{Redactor: r, toolCalls: map[string]string{}, replaced: make([]int, len(r.rules)), removed: map[Kind]int{}}
}

// removes reports whether content of this kind goes, and counts it if so.
func (p *pass) removes(kind Kind) bool {
	if slices.Contains(p.keep, kind) {
		return false
	}
	p.removed[kind]++
	return true
}

func (p *pass) log(log iter.Seq2[events.Event, error]) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		var held []events.Event // an attempt's runs, until its text is whole
		flush := func() bool {
			ready := p.attempt(held)
			held = nil
			return !slices.ContainsFunc(ready, func(e events.Event) bool { return !yield(e, nil) })
		}
		for e, err := range log {
			if err != nil {
				_ = flush() && yield(events.Event{}, err)
				return // text that follows a damaged line could be the rest of a match
			}
			switch d := e.Data.(type) {
			case *events.Run:
				if held = append(held, e); d.Finish() != nil && !flush() {
					return
				}
				continue
			case *events.Custom:
				if len(held) > 0 { // DeepSeek Harness has events of its own between chunks
					held = append(held, e)
					continue
				}
			}
			if !flush() {
				return
			}
			if e, err = p.withSeed(e); !yield(p.event(e), err) || err != nil {
				return
			}
		}
		flush()
	}
}

func (p *pass) event(e events.Event) events.Event {
	e.Session, e.Data = p.id(e.Session), redacted(p, e.Data)
	e.Original = nil // it would be written in the place of the data
	return e
}

// withSeed redacts the events that a fork's header holds.
func (p *pass) withSeed(e events.Event) (events.Event, error) {
	header, ok := e.Data.(*events.Header)
	if !ok || len(header.Seed) == 0 {
		return e, nil
	}
	var seed events.Seed
	for inherited, err := range p.log(header.Inherited()) {
		if err == nil {
			err = seed.Add(inherited)
		}
		if err != nil {
			return events.Event{}, fmt.Errorf("the fork's seed: %w", err)
		}
	}
	copied := *header
	copied.Seed, e.Data = seed.Bytes(), &copied
	return e, nil
}
