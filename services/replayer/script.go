package replayer

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// script is what one recorded session has to play: its own calls, and none that it inherited.
type script struct {
	path        string
	header      events.Header
	calls       []*call
	hasRequests bool
}

// call is a recorded call.
type call struct {
	script     *script
	id         string
	seq        int64
	turn, step int
	at         time.Time
	route      string // that the request named, if any
	key        digest // of its request, less the model
	model      string // that the request went to; empty if the log does not say
	namesModel bool   // rather than leaving it to the route
	attempts   []*attempt
	stop       *journal.Stop // the cancel or deadline that ended it outside an attempt
}

// compareStarts orders calls of different sessions. Within a millisecond, only an id that llmbus made up can tell.
func compareStarts(a, b *call) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.id, b.id)) }

func (c *call) String() string {
	return fmt.Sprintf("turn %d, step %d of %s", c.turn, c.step, c.script.path)
}

// attempt is one entry of a script.
type attempt struct {
	events.Attempt
	reel   reel
	finish *llm.Finish // nil while it is being read
	// retried says, in a log without requests, that an llm/retry followed.
	retried bool
}

func (a *attempt) add(chunks ...llm.Chunk) error {
	for i := range chunks {
		if err := a.reel.add(&chunks[i]); err != nil {
			return err
		}
		a.finish = chunks[i].Reason
	}
	return nil
}

// fail gives an attempt that has no finish that failure.
func (a *attempt) fail(f *llm.Failure) error {
	if a == nil || a.finish != nil {
		return nil
	}
	return a.add(llm.FailedChunk(f))
}

// derive makes a script from a log alone.
func derive(log iter.Seq2[events.Event, error], matching Matching) (*script, error) {
	d := deriver{script: &script{}, follower: follower{Matching: matching}}
	for e, err := range log {
		if err == nil {
			err = d.take(e)
		}
		if err != nil {
			return nil, err
		}
	}
	if d.state.Header == nil {
		return nil, errors.New("the log is empty")
	}
	for _, c := range d.calls {
		err := last(c.attempts).fail(llm.Failf(llm.CodeReplayMismatch, "the recording ends before this attempt's finish"))
		if err != nil {
			return nil, err
		}
		if !d.hasRequests {
			inferPolicy(c)
		}
	}
	return d.script, nil
}

type deriver struct {
	*script
	follower
}

func (d *deriver) take(e events.Event) error {
	if header, ok := e.Data.(*events.Header); ok {
		d.header = *header
		return d.apply(e)
	}
	if _, ok := e.Data.(*events.Request); ok {
		d.hasRequests = true
	}
	var err error
	if d.hasRequests || d.state.Header == nil || d.header.Version > 0 {
		if err = d.apply(e); err != nil && !errors.Is(err, events.ErrBreach) {
			return err
		}
	}
	switch {
	case e.Seq < d.header.SeedLength:
		return nil // the parent made that call, not this session
	case !d.hasRequests:
		return d.takeBare(e)
	case err != nil:
		return nil // an event that breaks a rule has no effect, for any reader
	default:
		return d.takeOwn(e)
	}
}

// takeOwn takes an event that the log's rules have accepted.
func (d *deriver) takeOwn(e events.Event) error {
	if r, ok := e.Data.(*events.Request); ok {
		c := &call{script: d.script, id: r.CallID, seq: e.Seq, turn: r.Turn, step: r.Step, at: e.Time, route: r.Route, model: r.Model, namesModel: r.Model != ""}
		if !d.ByOrder {
			c.key = d.current().key()
		}
		d.calls = append(d.calls, c)
		return nil
	}
	c := last(d.calls)
	if c == nil {
		return nil
	}
	switch data := e.Data.(type) {
	case *events.Attempt:
		if c.model == "" && d.state.Call.Retry == nil {
			c.model = data.Model
		}
		c.attempts = append(c.attempts, &attempt{Attempt: *data})
	case *events.Run:
		return last(c.attempts).add(data.Chunks...)
	case *events.Failed:
		if final := last(c.attempts); data.Reason == retry.Stopped && (final == nil || final.finish.Kind != llm.FinishAborted) {
			c.stop = &journal.Stop{}
			if data.Failure.Code == llm.CodeDeadline {
				c.stop.Deadline = time.UnixMilli(1) // any time that has passed
			}
		}
	}
	return nil
}
