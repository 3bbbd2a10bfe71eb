package replayer

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/llmbus/llmbus/internal/harness"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// script lists the calls of one recorded session, without those that a fork inherited.
type script struct {
	path   string
	header events.Header
	calls  []*call
	// converted marks a log whose calls were derived while it was read. It has no requests to match, and no policies.
	converted bool
}

// call is a recorded call.
type call struct {
	script     *script
	id         string
	seq        int64
	turn, step int
	at         time.Time
	order      int    // among equal requests, in a log that has no times
	route      string // that the request named, if any
	key        digest // of its request, without the model
	model      string // that the request went to; empty if the log does not say
	namesModel bool   // the request gave the model, and did not leave it to the route
	attempts   []*attempt
	whole      bool          // its outcome is in the log, and is no miss of an earlier replay
	answered   bool          // that outcome is a message
	stop       *journal.Stop // the cancel or deadline that ended it outside an attempt
}

// compareStarts orders calls of different sessions. Within a millisecond it goes by their ids, which sort by time if llmbus made them.
func compareStarts(a, b *call) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.id, b.id)) }

func (c *call) String() string {
	return fmt.Sprintf("turn %d, step %d of %s", c.turn, c.step, c.script.path)
}

// attempt is a recorded attempt.
type attempt struct {
	events.Attempt
	chunks chunkBuffer
	finish *llm.Finish // nil while it is being read

	began   time.Time
	offsets []time.Duration // of its chunks, if they are to keep their pace
}

// pace notes when a run's chunks are due.
func (a *attempt) pace(at time.Time, run *events.Run, speed float64) {
	if speed == 0 || a.began.IsZero() || at.IsZero() {
		return
	}
	for i := range run.Chunks {
		a.offsets = append(a.offsets, time.Duration(float64(run.ChunkTime(at, i).Sub(a.began))/speed))
	}
}

func (a *attempt) add(chunks ...llm.Chunk) error {
	for i := range chunks {
		if err := a.chunks.add(&chunks[i]); err != nil {
			return err
		}
		a.finish = chunks[i].Reason
	}
	return nil
}

// derive reads a log into a script.
func derive(log iter.Seq2[events.Event, error], matching Matching, see func(events.Event) error) (*script, error) {
	d := deriver{script: &script{}, follower: follower{Matching: matching}}
	for e, err := range harness.Convert(log) {
		if err == nil {
			err = d.take(e)
		}
		if err == nil && (e.Seq == events.NoSeq || e.Seq >= d.header.SeedLength) {
			err = see(e)
		}
		if err != nil {
			return nil, err
		}
	}
	if d.state.Header == nil {
		return nil, errors.New("the log is empty")
	}
	if c := last(d.calls); c != nil && len(c.attempts) > 0 && last(c.attempts).finish == nil {
		cutShort := llm.Failf(llm.CodeReplayMismatch, "the recording ends before this attempt's finish")
		return d.script, last(c.attempts).add(llm.FailedChunk(cutShort))
	}
	return d.script, nil
}

type deriver struct {
	*script
	follower
}

func (d *deriver) take(e events.Event) error {
	if header, ok := e.Data.(*events.Header); ok {
		d.header, d.converted = *header, header.IsHarness()
		d.format1 = header.Version == 1
		return d.apply(e)
	}
	if !d.converted {
		err := d.apply(e)
		if errors.Is(err, events.ErrBreach) {
			return nil // an event that breaks a rule has no effect, for any reader
		} else if err != nil {
			return err
		}
	}
	if e.Seq < d.header.SeedLength {
		return nil // the parent made that call, not this session
	}
	if r, ok := e.Data.(*events.Request); ok {
		d.begin(e, r)
		return nil
	}
	c := last(d.calls)
	if c == nil {
		return nil
	}
	switch data := e.Data.(type) {
	case *events.Attempt:
		if !d.converted && c.model == "" && d.state.Call.Retry == nil {
			c.model = data.Model
		}
		c.attempts = append(c.attempts, &attempt{Attempt: *data, began: e.Time})
	case *events.Run:
		last(c.attempts).pace(e.Time, data, d.Speed)
		return last(c.attempts).add(data.Chunks...)
	case *events.Message:
		c.whole, c.answered = true, true
	case *events.Failed:
		c.whole = data.Failure.Code != llm.CodeReplayMismatch
		if final := last(c.attempts); data.Reason == retry.Stopped && (final == nil || final.finish.Kind != llm.FinishAborted) {
			c.stop = &journal.Stop{}
			if data.Failure.Code == llm.CodeDeadline {
				c.stop.Deadline = time.UnixMilli(1) // any time that has passed
			}
		}
	}
	if d.converted {
		c.infer(e)
	}
	return nil
}

func (d *deriver) begin(e events.Event, r *events.Request) {
	c := &call{script: d.script, id: r.CallID, seq: e.Seq, turn: r.Turn, step: r.Step, at: e.Time, order: r.Order}
	if !d.converted {
		c.route, c.model, c.namesModel = r.Route, r.Model, r.Model != ""
		if !d.ByOrder {
			c.key = d.current().key()
		}
	}
	d.calls = append(d.calls, c)
}

// infer fills in the routes and policies that a converted log's attempts lack,
// from the events after them. Under those policies the retrier repeats what the log shows.
func (c *call) infer(e events.Event) {
	a, retries := last(c.attempts), len(c.attempts)-1
	switch data := e.Data.(type) {
	case *events.Attempt:
		a.Policy = retry.Normal()
		a.Policy.MaxRetries = retries // none more, unless a retry follows
	case *events.Retry:
		code := llm.CodeEmptyResponse
		if a.finish.Failure != nil {
			code = a.finish.Failure.Code
		}
		a.Route = data.Provider
		a.Policy = retry.Policy{
			Mode: data.Mode, MaxRetries: retry.Unlimited, RetryOn: []llm.Code{code},
			InitialDelayMs: data.DelayMs, MaxDelayMs: data.DelayMs, MaxRetryAfterMs: retry.Unlimited,
		}
		if data.MaxRetries != nil && *data.MaxRetries > retries {
			a.Policy.MaxRetries = *data.MaxRetries
		}
	case *events.Message:
		c.setRoute(data.Message.Source.Provider, data.Message.Source.Model)
	case *events.Failed:
		c.setRoute(data.Route, data.Model)
	}
}

func (c *call) setRoute(route, model string) {
	for _, a := range c.attempts {
		a.Route, a.Model = cmp.Or(route, a.Route), model
	}
}
