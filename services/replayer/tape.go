package replayer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// Dialect is the dialect of a route that plays a Tape.
const Dialect llm.Dialect = "replay"

// Tape is a recording, ready to stand in for a provider. It never changes: how
// far it has been played is kept on the bus, so any number of callers may hold it.
type Tape struct {
	path     string
	id       string
	matching Matching
	scripts  []*script
	rows     []*row            // by order, one for each script
	byKey    map[digest][]*row // by request, one for each model that it went to

	rereading sync.Mutex // so that many misses at once take the memory of one
}

// row is recorded calls that live ones take in turn.
type row struct {
	name  string
	model string
	calls []*call
}

func newTape(path string, scripts []*script, matching Matching) *Tape {
	t := &Tape{path: path, matching: matching, scripts: inOrder(scripts), byKey: map[digest][]*row{}}
	t.id = identify(t.scripts)
	if slices.ContainsFunc(t.scripts, func(s *script) bool { return !s.hasRequests }) {
		t.matching.ByOrder = true
	}
	var calls []*call
	for i, s := range t.scripts {
		if t.matching.ByOrder {
			t.rows = append(t.rows, &row{name: "session " + strconv.Itoa(i), calls: s.calls})
		} else {
			calls = append(calls, s.calls...)
		}
	}
	for _, c := range interleaved(calls) {
		t.file(c)
	}
	for _, rows := range t.byKey {
		// A live call that names no model is first given those that named none.
		slices.SortStableFunc(rows, func(a, b *row) int { return cmp.Compare(count(a.calls[0].namesModel), count(b.calls[0].namesModel)) })
	}
	return t
}

// interleaved puts the calls of all sessions, given one session after another, in the order in which they were made.
func interleaved(calls []*call) []*call {
	own := map[*script][]*call{}
	for _, c := range calls {
		own[c.script] = c.script.calls
	}
	// Within one session the log's order holds, whatever its clocks and ids say.
	ordered := slices.SortedStableFunc(slices.Values(calls), compareStarts)
	for i, c := range ordered {
		ordered[i], own[c.script] = own[c.script][0], own[c.script][1:]
	}
	return ordered
}

func count(facts ...bool) (n int) {
	for _, fact := range facts {
		if fact {
			n++
		}
	}
	return n
}

func (t *Tape) file(c *call) {
	model := t.matching.strip(c.model)
	for _, r := range t.byKey[c.key] {
		if r.model == model {
			r.calls = append(r.calls, c)
			return
		}
	}
	r := &row{name: fmt.Sprintf("request %x %s", c.key, model), model: model, calls: []*call{c}}
	t.rows, t.byKey[c.key] = append(t.rows, r), append(t.byKey[c.key], r)
}

func (t *Tape) queue(route, name string, size int) Queue {
	return Queue{Route: route, Name: t.id + " " + name, Size: size}
}

// Next implements replay.Source.
func (t *Tape) Next(ctx context.Context, j *journal.Journal, live replay.Call) (replay.Playback, error) {
	find := t.byRequest
	if t.matching.ByOrder {
		find = t.byOrder
	}
	c, miss, err := find(ctx, j, live)
	switch {
	case err != nil:
		return replay.Playback{}, err
	case c == nil:
		return mismatch(live, miss), nil
	default:
		return c.cue(live), nil
	}
}

// take returns the live call's own call of the row, or nil if all are another's.
func (t *Tape) take(ctx context.Context, j *journal.Journal, live replay.Call, r *row) (*call, error) {
	place, err := Claim(ctx, j, t.queue(live.Route, r.name, len(r.calls)), fmt.Sprint(live.Session.ID, " ", live.Position))
	if err != nil || place >= len(r.calls) {
		return nil, err
	}
	return r.calls[place], nil
}

func (t *Tape) byRequest(ctx context.Context, j *journal.Journal, live replay.Call) (c *call, miss string, err error) {
	wanted, spent := t.matching.fingerprint(live.Request), 0
	for _, r := range t.byKey[wanted.key()] {
		if !t.sameModel(r.model, live.Request.Model) {
			continue
		}
		if c, err := t.take(ctx, j, live, r); c != nil || err != nil {
			return c, "", err
		}
		spent += len(r.calls)
	}
	if spent > 0 {
		return nil, t.spent(live, "has this request "+counted(spent, "time")), nil
	}
	return nil, t.explainMiss(live.Request, wanted), nil
}

// sameModel lets a call that names no model, on a route that names none, have whichever was recorded.
func (t *Tape) sameModel(recorded, live string) bool {
	return recorded == "" || live == "" || recorded == t.matching.strip(live)
}

func (t *Tape) byOrder(ctx context.Context, j *journal.Journal, live replay.Call) (c *call, miss string, err error) {
	place, err := Claim(ctx, j, t.queue(live.Route, "sessions", len(t.rows)), fmt.Sprint(live.Session.ID, " ", live.Session.CreatedAt))
	if err != nil || place >= len(t.rows) {
		return nil, t.spent(live, "has "+counted(len(t.rows), "session")+" with calls"), err
	}
	c, err = t.take(ctx, j, live, t.rows[place])
	s := t.scripts[place]
	return c, t.spent(live, "has "+counted(len(s.calls), "call")+" in session "+s.header.ID), err
}

func (t *Tape) spent(live replay.Call, holds string) string {
	return fmt.Sprintf("the script is spent: %s %s, and nothing is left to replay. To play it again from the start, run `llmbus rewind %s`", t.path, holds, live.Route)
}

func counted(n int, noun string) string { return english.Plural(n, noun, "") }

// cue returns the recorded attempt that the live call has come to.
func (c *call) cue(live replay.Call) replay.Playback {
	next := 0
	for _, f := range live.Failures {
		// An attempt whose live caller was lost is played again.
		if next < len(c.attempts) && (f.Failure.Code != llm.CodeTransport || c.attempts[next].failedAs(f.Failure)) {
			next++
		}
	}
	switch {
	case next < len(c.attempts):
		a := c.attempts[next]
		cue := replay.Playback{Attempt: new(a.Attempt), Chunks: a.reel.chunks()}
		cue.Attempt.Route, cue.Attempt.Model = cmp.Or(a.Route, live.Route), cmp.Or(a.Model, live.Request.Model)
		if next == len(c.attempts)-1 {
			cue.Stop = c.stop
		}
		return cue
	case c.stop != nil:
		return replay.Playback{Stop: c.stop}
	default:
		return mismatch(live, fmt.Sprintf("the script is spent: the recording of %s ends after %s", c, counted(len(c.attempts), "attempt")))
	}
}

func (a *attempt) failedAs(f llm.Failure) bool {
	return a.finish.Failure != nil && *a.finish.Failure == f
}

func mismatch(live replay.Call, why string) replay.Playback {
	return replay.Playback{
		Attempt: &events.Attempt{AttemptRef: events.AttemptRef{Route: live.Route, Model: live.Request.Model}, Policy: retry.Normal()},
		Chunks:  slices.Values([]llm.Chunk{llm.FailedChunk(&llm.Failure{Code: llm.CodeReplayMismatch, Message: why})}),
	}
}

// Unspent names the recorded calls that no call on the route has claimed.
func (t *Tape) Unspent(ctx context.Context, j *journal.Journal, route string) ([]string, error) {
	var unspent []string
	for _, r := range t.rows {
		claimed, err := Claimed(ctx, j, t.queue(route, r.name, len(r.calls)))
		if err != nil {
			return nil, err
		}
		for _, c := range r.calls[min(claimed, len(r.calls)):] {
			if len(c.attempts) > 0 { // one that was stopped before any attempt may never reach a caller
				unspent = append(unspent, c.String())
			}
		}
	}
	return unspent, nil
}

// Routes returns the routes that the recorded requests named.
func (t *Tape) Routes() []string {
	var routes []string
	for _, s := range t.scripts {
		for _, c := range s.calls {
			if c.route != "" && !slices.Contains(routes, c.route) {
				routes = append(routes, c.route)
			}
		}
	}
	return routes
}
