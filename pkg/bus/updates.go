package bus

import (
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// UpdateKind says what has happened to a call.
type UpdateKind string

// The kinds of update. An attempt is Started, Streamed any number of times, then Abandoned or Done.
const (
	Started   UpdateKind = "started"
	Streamed  UpdateKind = "streamed"
	Abandoned UpdateKind = "abandoned" // the attempt failed: drop whatever it streamed
	Retrying  UpdateKind = "retrying"  // another attempt follows, after a wait
	Done      UpdateKind = "done"      // the call has ended, well or badly
)

// Update is one step in the life of a call.
type Update struct {
	Kind UpdateKind
	// Attempt is the one that the update is about, with its route and model.
	Attempt events.AttemptRef

	Chunks []llm.Chunk // Streamed
	Text   string      // Streamed: the answer's text that these chunks add
	// SoFar is all the text of this attempt, and never of an earlier one. It is empty once that is abandoned.
	SoFar string
	// More says that the update after this Streamed one has arrived already, so a flush can wait for it.
	More bool

	Failure *llm.Failure  // Abandoned
	Retry   *events.Retry // Retrying
	Outcome *Outcome      // Done
}

// Updates follows the call from its start, live, and ends with Done or an
// error. If the call failed, Done comes with its *llm.Failure as the error.
// Leaving the loop does not cancel the call.
func (c *Call) Updates(ctx context.Context) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		var attempt attemptView
		for r, err := range c.records(ctx) {
			var u Update
			if err == nil {
				u, err = c.update(ctx, r.Record, &attempt)
				u.More = r.more && u.Kind == Streamed
			}
			if (u.Kind != "" || err != nil) && !yield(u, err) || err != nil {
				return
			}
		}
	}
}

func (c *Call) update(ctx context.Context, r journal.Record, attempt *attemptView) (Update, error) {
	if r.Type().Kind() == events.KindOutcome {
		outcome, err := c.conclude(ctx, r)
		if err != nil {
			return Update{}, err
		}
		return Update{Kind: Done, Attempt: attempt.ref, SoFar: outcome.Text(), Outcome: &outcome}, outcome.Err()
	}
	e, err := c.session.client.j.Peek(ctx, &r)
	if errors.Is(err, journal.ErrForeign) {
		return Update{}, nil
	}
	switch d := e.Data.(type) {
	case *events.Attempt:
		*attempt = attemptView{ref: d.AttemptRef}
		return Update{Kind: Started, Attempt: attempt.ref}, nil
	case *events.Run:
		u := Update{Kind: Streamed, Attempt: attempt.ref, Chunks: d.Chunks}
		if !c.chunksOnly {
			u.Text = attempt.push(d.Chunks)
			u.SoFar = attempt.text.String()
		}
		return u, nil
	case *events.RequestError:
		return Update{Kind: Abandoned, Attempt: attempt.ref, Failure: &d.Failure}, nil
	case *events.Retry:
		return Update{Kind: Retrying, Attempt: attempt.ref, Retry: d}, nil
	default:
		return Update{}, err
	}
}

// attemptView is the text of one attempt, in the order in which it arrived.
type attemptView struct {
	ref       events.AttemptRef
	assembler llm.Assembler
	text      strings.Builder
	shown     map[int]int // by block, how many bytes are in text
}

func (v *attemptView) push(chunks []llm.Chunk) (added string) {
	start, pushed := v.text.Len(), 0
	for i := range chunks {
		chunk := &chunks[i]
		if i+1 < len(chunks) && chunks[i+1].Type == chunk.Type && chunks[i+1].Index == chunk.Index {
			continue
		}
		v.assembler.Push(chunks[pushed : i+1]...)
		pushed = i + 1
		// The assembler says what counts: a block may come whole in its end, and a straggler adds nothing.
		if block, _ := v.assembler.Block(chunk.Index); block.Type == llm.BlockText && len(block.Text) > v.shown[chunk.Index] {
			if v.shown == nil {
				v.shown = map[int]int{}
			}
			v.text.WriteString(block.Text[v.shown[chunk.Index]:])
			v.shown[chunk.Index] = len(block.Text)
		}
	}
	return v.text.String()[start:]
}
