package gateway

import (
	"bytes"
	"context"
	"net/http"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// startBackground answers the request that made a background response. It reads that from the log, as every later request will.
func (g *gateway) startBackground(out *response, r *http.Request, id openairesponses.ID, streamed bool) {
	out.setHeader(headerSession, id.Session)
	out.setHeader(headerCall, id.Call)
	l, err := g.readResponse(r.Context(), id.String())
	switch {
	case err != nil:
	case streamed:
		err = g.streamBackground(out, r, l, 0)
	default:
		g.sendResponse(out, r, l)
	}
	if err != nil {
		out.fail(dialect.OpenAI{}, err)
	}
}

// noteBackground lets a client's next request find a background response's session and items.
// It runs as the client reads the answer, since no gateway need have seen the call end.
func (g *gateway) noteBackground(credential string, l *loggedResponse, d *dialect.Responses, outcome bus.Outcome) {
	if l.asked != nil {
		g.writeNote(l.asked.Then(*outcome.Message), l.id.Session)
	}
	if !l.Unstored {
		g.noteItems(credential, d, l.headOf(outcome.Route, outcome.Member, outcome.Model), answerOf(outcome))
	}
}

// backgroundStream writes a background response's events. They are a function of
// the log alone, so every reader gets the same ones, on any gateway and at any time.
type backgroundStream struct {
	*loggedResponse
	g          *gateway
	dialect    *dialect.Responses
	out        *response
	credential string
	skip       int // events that the client has had already

	stream *codec.Stream // of the latest attempt
	shown  bool          // that attempt has content among the events
}

// streamBackground sends the events from the one numbered first. It returns an error only if it has sent nothing.
func (g *gateway) streamBackground(out *response, r *http.Request, l *loggedResponse, first int) error {
	var call *bus.Call
	if l.Live || !l.ended() {
		var err error
		if call, err = g.join(r, l.id); err != nil {
			return err
		}
	}
	l.request.Messages = nil // a stream may last long
	s := &backgroundStream{loggedResponse: l, g: g, dialect: l.newDialect(), out: out, credential: credentialOf(r), skip: first}
	out.keepAlive(g.KeepAlive, s.dialect.KeepAlive())
	defer out.close()
	*out.buffer() = s.dialect.AppendOpening(*out.buffer(), s.dialect.Head)
	err := s.send(false)
	switch ctx := journal.WithReservation(r.Context(), &out.reserved); {
	case err != nil:
	case l.Live:
		err = s.follow(ctx, call)
	case call != nil:
		err = s.end(call.Wait(ctx))
	default:
		err = s.end(l.outcome(), nil)
	}
	if err != nil {
		// The response has not failed, and an event would take one of its numbers. A broken connection tells the client to resume.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// send drops the pending events that the client has had, and writes the rest unless more are about to follow.
func (s *backgroundStream) send(more bool) error {
	pending := s.out.buffer()
	for s.skip > 0 && len(*pending) > 0 {
		_, *pending, _ = bytes.Cut(*pending, []byte("\n\n"))
		s.skip--
	}
	if more && len(*pending) < flushBytes {
		return nil
	}
	return s.out.flush()
}

// follow shows the first attempt that has any content, and ends with that attempt.
func (s *backgroundStream) follow(ctx context.Context, call *bus.Call) error {
	for u, err := range call.Updates(ctx) {
		switch {
		case u.Kind == bus.Done:
			return s.end(*u.Outcome, err)
		case u.Kind == bus.Started:
			s.stream = s.dialect.NewStream(s.headOf(u.Attempt.Route, u.Attempt.Member, u.Attempt.Model))
		case u.Kind == bus.Streamed:
			pending := s.out.buffer()
			before := len(*pending)
			*pending = s.stream.Append(*pending, u.Chunks)
			s.shown = s.shown || len(*pending) > before
			err = s.send(u.More)
		case u.Kind == bus.Retrying && s.shown:
			failure := u.Retry.Failure
			failure.Message += ". The response goes on with another attempt, which this stream cannot show: retrieve it"
			*s.out.buffer() = s.dialect.AppendErrorEvent(*s.out.buffer(), s.dialect.ErrorObject(dialect.ProblemOf(failure)))
			return s.send(false)
		case u.Kind != "":
			err = s.send(false)
		}
		if err != nil {
			return err
		}
	}
	panic("bus.Call.Updates ended with neither an outcome nor an error")
}

// end sends the last events. err counts only if there is no outcome.
func (s *backgroundStream) end(outcome bus.Outcome, err error) error {
	if outcome.Message == nil && outcome.Failure == nil {
		return err
	}
	d, pending, head := s.dialect, s.out.buffer(), s.headOf(outcome.Route, outcome.Member, outcome.Model)
	if !s.shown && (outcome.Failure != nil || s.stream == nil) {
		s.stream = d.NewStream(head) // which takes back the numbers of events that were held
	}
	switch failure := outcome.Failure; {
	case failure != nil && failure.Code == llm.CodeAborted:
		*pending = d.AppendErrorEvent(*pending, d.ErrorObject(dialect.ProblemOf(*failure)))
	case failure != nil:
		*pending = d.AppendError(*pending, dialect.ProblemOf(*failure))
	case s.Live:
		*pending = s.stream.AppendEnd(*pending, answerOf(outcome))
	default:
		*pending = s.stream.AppendWhole(*pending, answerOf(outcome))
	}
	if outcome.Message != nil {
		s.g.noteBackground(s.credential, s.loggedResponse, d, outcome)
	}
	return s.send(false)
}
