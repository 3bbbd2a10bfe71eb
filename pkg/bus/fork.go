package bus

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
)

// ForkOptions tune a fork. The zero value is right for most uses.
type ForkOptions struct {
	// At is the seq of the last event that the child inherits, which must fall
	// between calls. The default is the whole log, less any call under way.
	At *int64
	// ID is the child's id, which no session may have yet. The default is a fresh one.
	ID string
	// Labels are laid over the parent's.
	Labels map[string]string
}

// Fork starts a child session from this one's history. The child holds its own
// copy, so nothing that is done to the parent can break it. The parent is not
// changed, and may be busy, pruned, or a fork itself.
func (s *Session) Fork(ctx context.Context, opts ForkOptions) (*Session, error) {
	child := s.client.NewSession(nil)
	if opts.ID != "" {
		var err error
		if child, err = s.client.Session(opts.ID, nil); err != nil {
			return nil, err
		}
	}
	log, err := sessionlog.Open(ctx, s.client.j, s.id)
	if err != nil {
		return nil, fmt.Errorf("fork %s: %w", s.id, err)
	}
	length, err := seedLength(log.Events(ctx), opts.At)
	if err != nil {
		return nil, fmt.Errorf("fork %s: %w", s.id, err)
	}
	header, err := forkHeader(log.Events(ctx), length)
	if err != nil {
		return nil, fmt.Errorf("fork %s: %w", s.id, err)
	}
	now := time.Now()
	header.ID, header.CreatedAt, header.Labels = child.id, now.UnixMilli(), header.Labels.With(opts.Labels)
	if err := header.Labels.Validate(); err != nil {
		return nil, invalid(err)
	}
	_, err = s.client.j.Update(ctx, child.id, func(state *events.State) ([]events.Event, error) {
		if state.Header != nil || state.Pruned {
			return nil, invalid(fmt.Errorf("session %s already exists", child.id))
		}
		return []events.Event{{Time: now, Data: header}}, nil
	})
	if err != nil {
		return nil, refusal(err)
	}
	return child, nil
}

// seedLength returns how many seqs a fork inherits when the last of them is at, or by default.
func seedLength(log iter.Seq2[events.Event, error], at *int64) (int64, error) {
	if at != nil && *at < 0 {
		return 0, invalid(fmt.Errorf("cannot cut at seq %d: seqs count from 0", *at))
	}
	var (
		state   events.State
		settled int64 // the length up to the input of the latest call
		before  int64 // the longest valid cut that is short of at
	)
	for e, err := range log {
		if err == nil {
			err = state.Apply(e)
		}
		if err != nil && !errors.Is(err, events.ErrBreach) {
			return 0, err
		}
		if e.Seq == events.NoSeq || !state.BetweenCalls() {
			continue
		}
		if standsAlone(e) {
			settled = state.Next
		}
		switch last := state.Next - 1; {
		case at == nil || last < *at:
			before = state.Next
		case last == *at:
			return state.Next, nil
		default:
			return 0, errCutInsideCall(*at, before, state.Next)
		}
	}
	switch {
	case at == nil && state.BetweenCalls():
		return state.Next, nil
	case at == nil:
		return settled, nil
	case *at >= state.Next:
		return 0, invalid(fmt.Errorf("cannot cut at seq %d: the log has only %d events, counted from 0", *at, state.Next))
	default:
		return 0, errCutInsideCall(*at, before, 0)
	}
}

// standsAlone reports whether an event holds even without the call that follows it.
func standsAlone(e events.Event) bool {
	switch d := e.Data.(type) {
	case *events.Custom, *events.RunEnded:
		return true
	case *events.ToolResult:
		return d.RunID != ""
	default:
		return e.Kind() == events.KindOutcome
	}
}

// errCutInsideCall names the valid cuts on either side, given as lengths; 0 means that there is none.
func errCutInsideCall(at, before, after int64) error {
	var nearest string
	switch {
	case before > 0 && after > 0:
		nearest = fmt.Sprintf("the nearest cuts between calls are at %d and %d", before-1, after-1)
	case before > 0 || after > 0:
		nearest = fmt.Sprintf("the nearest cut between calls is at %d", max(before, after)-1)
	default:
		nearest = "no call has ended yet"
	}
	return invalid(fmt.Errorf("cannot cut at seq %d, which is inside a call: %s", at, nearest))
}

// forkHeader returns a header, still without its id and time, that holds the first length seqs of a log.
func forkHeader(log iter.Seq2[events.Event, error], length int64) (*events.Header, error) {
	header := &events.Header{Version: events.FormatVersion}
	var seed events.Seed
	for e, err := range log {
		if err != nil {
			return nil, err
		}
		if parent, ok := e.Data.(*events.Header); ok {
			header.ParentSession, header.Labels, header.Client = parent.ID, parent.Labels, parent.Client
			header.RootSession = parent.RootAbove()
		} else if e.NextSeq() <= length {
			header.SeedLength = e.NextSeq()
			if err := seed.Add(e); err != nil {
				return nil, err
			}
		}
		if header.SeedLength == length {
			header.Seed = seed.Bytes()
			return header, nil
		}
	}
	return nil, errors.New("the session changed while it was being read")
}
