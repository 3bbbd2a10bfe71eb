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

// Dialect is the dialect of a route that plays a Recording.
const Dialect llm.Dialect = "replay"

// Recording is a replay source loaded from session files. It is immutable: which calls
// have been replayed is stored on the bus, so any number of callers may load the same files.
type Recording struct {
	path     string
	id       string
	matching Matching
	mixed    bool // some of its files, but not all, are in format 1
	rewinds  bool // its bus lasts, so that `llmbus rewind` applies
	scripts  []*script
	queues   []*callQueue            // by order, one for each script
	byKey    map[digest][]*callQueue // by request, one for each model that it went to

	rereading sync.Mutex // held while a miss reads the files again, so that concurrent misses do not multiply memory
}

// callQueue holds recorded calls that live calls claim in order.
type callQueue struct {
	name  string
	model string
	calls []*call
}

func newRecording(path string, scripts []*script, matching Matching) *Recording {
	rec := &Recording{path: path, matching: matching, scripts: inOrder(scripts), byKey: map[digest][]*callQueue{}}
	rec.id = identify(rec.scripts)
	if slices.ContainsFunc(rec.scripts, func(s *script) bool { return s.converted }) {
		rec.matching.ByOrder = true
	}
	format1 := slices.ContainsFunc(rec.scripts, func(s *script) bool { return s.header.Version == 1 })
	rec.mixed = format1 && slices.ContainsFunc(rec.scripts, func(s *script) bool { return s.header.Version != 1 })
	rec.matching.format1 = format1 && !rec.mixed
	var calls []*call
	for i, s := range rec.scripts {
		if rec.matching.ByOrder {
			rec.queues = append(rec.queues, &callQueue{name: "session " + strconv.Itoa(i), calls: s.calls})
		} else {
			calls = append(calls, s.calls...)
		}
	}
	for _, c := range interleaved(calls) {
		rec.enqueue(c)
	}
	for _, queues := range rec.byKey {
		for _, q := range queues {
			slices.SortStableFunc(q.calls, func(a, b *call) int { return cmp.Compare(a.order, b.order) })
		}
		// A live call that names no model first gets the recorded calls that named none.
		slices.SortStableFunc(queues, func(a, b *callQueue) int {
			return cmp.Compare(count(a.calls[0].namesModel), count(b.calls[0].namesModel))
		})
	}
	return rec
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

func (rec *Recording) enqueue(c *call) {
	model := rec.matching.strip(c.model)
	for _, q := range rec.byKey[c.key] {
		if q.model == model {
			q.calls = append(q.calls, c)
			return
		}
	}
	q := &callQueue{name: fmt.Sprintf("request %x %s", c.key, model), model: model, calls: []*call{c}}
	rec.queues, rec.byKey[c.key] = append(rec.queues, q), append(rec.byKey[c.key], q)
}

func (rec *Recording) queue(route, name string, size int) Queue {
	return Queue{Route: route, Name: rec.id + " " + name, Size: size}
}

// Next implements replay.Source.
func (rec *Recording) Next(ctx context.Context, j *journal.Journal, live replay.Call) (replay.Playback, error) {
	c, miss, err := rec.find(ctx, j, live)
	switch {
	case err != nil:
		return replay.Playback{}, err
	case c == nil:
		return mismatch(live, miss()), nil
	default:
		return c.playback(live), nil
	}
}

// Has reports whether Next can play the whole call. It claims what Next would.
func (rec *Recording) Has(ctx context.Context, j *journal.Journal, live replay.Call) (bool, error) {
	c, _, err := rec.find(ctx, j, live)
	return c != nil && c.whole, err
}

// Answered is Has for a call that succeeded.
func (rec *Recording) Answered(ctx context.Context, j *journal.Journal, live replay.Call) (bool, error) {
	c, _, err := rec.find(ctx, j, live)
	return c != nil && c.answered, err
}

// find claims a recorded call for the live one. If there is none, miss says why.
func (rec *Recording) find(ctx context.Context, j *journal.Journal, live replay.Call) (c *call, miss func() string, err error) {
	if rec.matching.ByOrder {
		return rec.byOrder(ctx, j, live)
	}
	return rec.byRequest(ctx, j, live)
}

// take claims a recorded call of the queue for the live call. It returns nil if other calls have claimed them all.
func (rec *Recording) take(ctx context.Context, j *journal.Journal, live replay.Call, q *callQueue) (*call, error) {
	place, err := Claim(ctx, j, rec.queue(live.Route, q.name, len(q.calls)), fmt.Sprint(live.Session.ID, " ", live.Position))
	if err != nil || place >= len(q.calls) {
		return nil, err
	}
	return q.calls[place], nil
}

func (rec *Recording) byRequest(ctx context.Context, j *journal.Journal, live replay.Call) (c *call, miss func() string, err error) {
	wanted, spent := rec.matching.fingerprint(live.Request), 0
	queues := rec.byKey[wanted.key()]
	if rec.mixed {
		older := rec.matching
		older.format1 = true
		queues = slices.Concat(queues, rec.byKey[older.fingerprint(live.Request).key()])
	}
	for _, q := range queues {
		if !rec.sameModel(q.model, live.Request.Model) {
			continue
		}
		if c, err := rec.take(ctx, j, live, q); c != nil || err != nil {
			return c, nil, err
		}
		spent += len(q.calls)
	}
	if spent > 0 {
		return nil, rec.spent(live, "has this request "+counted(spent, "time")), nil
	}
	return nil, func() string { return rec.explainMiss(live.Request, wanted) }, nil
}

// sameModel lets a call that names no model, on a route that names none, match any recorded model.
func (rec *Recording) sameModel(recorded, live string) bool {
	return recorded == "" || live == "" || recorded == rec.matching.strip(live)
}

func (rec *Recording) byOrder(ctx context.Context, j *journal.Journal, live replay.Call) (c *call, miss func() string, err error) {
	place, err := Claim(ctx, j, rec.queue(live.Route, "sessions", len(rec.queues)), fmt.Sprint(live.Session.ID, " ", live.Session.CreatedAt))
	if err != nil || place >= len(rec.queues) {
		return nil, rec.spent(live, "has "+counted(len(rec.queues), "session")+" with calls"), err
	}
	c, err = rec.take(ctx, j, live, rec.queues[place])
	s := rec.scripts[place]
	return c, rec.spent(live, "has "+counted(len(s.calls), "call")+" in session "+s.header.ID), err
}

func (rec *Recording) spent(live replay.Call, holds string) func() string {
	return func() string {
		miss := fmt.Sprintf("the script is spent: %s %s, and nothing is left to replay", rec.path, holds)
		if rec.rewinds {
			miss += fmt.Sprintf(". To play it again from the start, run `llmbus rewind %s`", live.Route)
		}
		return miss
	}
}

func counted(n int, noun string) string { return english.Plural(n, noun, "") }

// playback returns the recorded attempt that is next for the live call.
func (c *call) playback(live replay.Call) replay.Playback {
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
		p := replay.Playback{Attempt: new(a.Attempt), Chunks: a.chunks.all(), Offsets: a.offsets}
		p.Attempt.Route, p.Attempt.Model = cmp.Or(a.Route, live.Route), cmp.Or(a.Model, live.Request.Model)
		if next == len(c.attempts)-1 {
			p.Stop = c.stop
		}
		return p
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
func (rec *Recording) Unspent(ctx context.Context, j *journal.Journal, route string) ([]string, error) {
	var unspent []string
	for _, q := range rec.queues {
		claimed, err := Claimed(ctx, j, rec.queue(route, q.name, len(q.calls)))
		if err != nil {
			return nil, err
		}
		for _, c := range q.calls[min(claimed, len(q.calls)):] {
			if len(c.attempts) > 0 { // one that was stopped before any attempt may never reach a caller
				unspent = append(unspent, c.String())
			}
		}
	}
	return unspent, nil
}

// Routes returns the routes that the recorded requests named.
func (rec *Recording) Routes() []string {
	var routes []string
	for _, s := range rec.scripts {
		for _, c := range s.calls {
			if c.route != "" && !slices.Contains(routes, c.route) {
				routes = append(routes, c.route)
			}
		}
	}
	return routes
}
