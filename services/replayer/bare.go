package replayer

import (
	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// typeTurnEnd is where DeepSeek Harness says that a turn was cancelled or failed.
const typeTurnEnd events.Type = "turn/end"

// takeBare takes an event of a log without requests, as DeepSeek Harness writes
// them. A call is one (turn, step), and an attempt is its chunks up to a finish.
func (d *deriver) takeBare(e events.Event) error {
	switch data := e.Data.(type) {
	case *events.Run:
		for i := range data.Chunks {
			if err := d.bareCall(e, data.Turn, data.Step).openAttempt().add(data.Chunks[i : i+1]...); err != nil {
				return err
			}
		}
	case *events.Retry:
		c := last(d.calls)
		if c == nil || c.turn != data.Turn || c.step != data.Step {
			c = d.bareCall(e, data.Turn, data.Step)
		}
		return c.retried(data)
	case *events.Message:
		if c := last(d.calls); c != nil && c.turn == data.Turn && c.step == data.Step {
			for _, a := range c.attempts {
				a.Route, a.Model = data.Message.Source.Provider, data.Message.Source.Model
			}
			// A message with no finish before it is what a cancel left.
			return last(c.attempts).fail(journal.Stop{}.Failure())
		}
	case *events.Custom:
		if data.Type == typeTurnEnd {
			return d.endTurn(data.Data)
		}
	}
	return nil
}

func (d *deriver) bareCall(e events.Event, turn, step int) *call {
	c := last(d.calls)
	if c == nil || c.turn != turn || c.step != step || c.answered() {
		c = &call{script: d.script, seq: e.Seq, turn: turn, step: step, at: e.Time}
		d.calls = append(d.calls, c)
	}
	return c
}

func (c *call) answered() bool {
	a := last(c.attempts)
	return a != nil && a.finish != nil && a.finish.Succeeded() && !a.retried
}

func (c *call) openAttempt() *attempt {
	if a := last(c.attempts); a == nil || a.finish != nil {
		c.attempts = append(c.attempts, &attempt{})
	}
	return last(c.attempts)
}

// retried notes the retry that followed the latest attempt, which may have failed before its first chunk.
func (c *call) retried(r *events.Retry) error {
	a := last(c.attempts)
	if a == nil || a.retried {
		a = c.openAttempt()
	}
	a.Route, a.retried = r.Provider, true
	a.Policy = retry.Policy{Mode: r.Mode, MaxRetries: retry.Unlimited, InitialDelayMs: r.DelayMs, MaxDelayMs: r.DelayMs}
	if r.MaxRetries != nil {
		a.Policy.MaxRetries = *r.MaxRetries
	}
	return a.fail(&r.Failure)
}

func (d *deriver) endTurn(raw []byte) error {
	var end struct {
		Turn   int `json:"turn"`
		Reason struct {
			Kind  llm.FinishKind `json:"kind"`
			Error *llm.Failure   `json:"error"`
		} `json:"reason"`
	}
	c := last(d.calls)
	if json.Unmarshal(raw, &end) != nil || c == nil || c.turn != end.Turn {
		return nil // an agent's own event of that name
	}
	switch a := last(c.attempts); {
	case end.Reason.Kind == llm.FinishAborted && a.retried:
		c.stop = &journal.Stop{}
	case end.Reason.Kind == llm.FinishAborted:
		return a.fail(journal.Stop{}.Failure())
	case end.Reason.Error != nil && a.retried:
		return c.openAttempt().fail(end.Reason.Error)
	case end.Reason.Error != nil:
		return a.fail(end.Reason.Error)
	}
	return nil
}

// inferPolicy gives each attempt of a log without policies the one under which the retrier does what the log shows.
func inferPolicy(c *call) {
	for i, a := range c.attempts {
		switch {
		case a.retried || i < len(c.attempts)-1:
			code := llm.CodeEmptyResponse
			if a.finish.Failure != nil {
				code = a.finish.Failure.Code
			}
			a.Policy.RetryOn, a.Policy.MaxRetryAfterMs = []llm.Code{code}, retry.Unlimited
			if a.Policy.MaxRetries <= i {
				a.Policy.MaxRetries = retry.Unlimited
			}
		default:
			a.Policy = retry.Normal()
			a.Policy.MaxRetries = i
		}
	}
}
