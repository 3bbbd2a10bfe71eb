package gateway

import (
	"context"
	"net/http"
	"time"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// cancelTimeout bounds storing the cancel of a call that nobody is waiting for.
const cancelTimeout = 5 * time.Second

// relay carries one call's reply to one client.
type relay struct {
	dialect dialect.Dialect
	out     *response
	head    codec.Head
	route   string        // that the client named
	stream  *codec.Stream // of the attempt that is being shown live
	shown   bool          // some of that attempt's content has gone out
	// answered, if set, runs before the client is told that the answer is whole.
	answered func(codec.Head, codec.Answer)
}

// calls returns the handler of a dialect's calls.
func (g *gateway) calls(d dialect.Dialect) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		out := g.respond(w)
		defer out.reserved.Release()
		in, call, err := g.accept(w, r, d)
		if err != nil {
			out.fail(d, err)
			return
		}
		rl := relay{dialect: d, out: out, route: in.route, head: codec.Head{CallID: call.Ref().CallID, Created: time.Now().Unix(), StreamUsage: in.StreamUsage}}
		g.deliver(r, &rl, in, call)
	}
}

// deliver relays the reply of a call that is stored.
func (g *gateway) deliver(r *http.Request, rl *relay, in *httpRequest, call *submitted) {
	d, out := rl.dialect, rl.out
	out.setHeader(headerSession, call.Session().ID())
	out.setHeader(headerCall, call.Ref().CallID)
	streamed, keyed := in.Stream, in.key != ""
	if call.mayBeOneShot {
		defer g.j.Forget(call.Session().ID())
	}
	if streamed {
		out.keepAlive(g.KeepAlive, d.KeepAlive())
		defer out.close()
	}
	outcome, err := rl.follow(journal.WithReservation(r.Context(), &out.reserved), call)
	if err == nil {
		g.remember(call, *outcome.Message)
		rl.finish(outcome, streamed)
		return
	}
	if outcome.Failure == nil && !keyed {
		g.cancel(r.Context(), call.Call, !call.mayBeOneShot)
	}
	out.fail(d, err)
}

// accept reads a call and stores it. The request counts against the gateway's memory only until then.
func (g *gateway) accept(w http.ResponseWriter, r *http.Request, d dialect.Dialect) (*httpRequest, *submitted, error) {
	reserved := memory.Reservation{Limiter: g.requests}
	defer reserved.Release()
	in, err := g.readRequest(w, r, d, &reserved)
	if err != nil {
		return nil, nil, err
	}
	call, err := g.submit(in)
	return in, call, err
}

// follow returns the call's outcome, and shows its chunks on the way if it is live.
// It returns early, with an error, if an attempt fails after some of it was shown.
func (rl *relay) follow(ctx context.Context, call *submitted) (bus.Outcome, error) {
	if call.liveFrom == 0 {
		return call.Wait(ctx)
	}
	for u, err := range call.Updates(ctx) {
		switch {
		case u.Kind == bus.Done:
			return *u.Outcome, err
		case u.Kind == bus.Started && u.Attempt.Attempt >= call.liveFrom:
			rl.answeredBy(u.Attempt.Route, u.Attempt.Member, u.Attempt.Model)
			rl.stream = rl.dialect.NewStream(rl.head)
		case u.Kind == bus.Streamed && rl.stream != nil:
			err = rl.show(u)
		case u.Kind == bus.Abandoned:
			err = rl.abandon(u.Failure)
		}
		if err != nil {
			return bus.Outcome{}, err
		}
	}
	panic("bus.Call.Updates ended with neither an outcome nor an error")
}

func (rl *relay) answeredBy(route, member, model string) {
	rl.head.Model, rl.head.Elsewhere = model, route != rl.route || member != ""
}

func (rl *relay) show(u bus.Update) error {
	if len(u.Chunks) > 0 && u.Chunks[0].Response != nil {
		rl.out.setHeader(rl.dialect.RequestIDHeader(), u.Chunks[0].Response.RequestID)
	}
	events := rl.out.buffer()
	*events = rl.stream.Append(*events, u.Chunks)
	switch failure := failureIn(u.Chunks); {
	case failure != nil:
		return rl.abandon(failure) // without waiting for the assembler, so that a cancel gets ahead of the retry
	case len(*events) == 0:
		rl.out.discard()
		return nil
	case u.More && len(*events) < flushBytes:
		return nil
	default:
		rl.shown = true
		return rl.out.flush()
	}
}

// abandon forgets an attempt that the client has seen nothing of. For any other it returns the failure.
func (rl *relay) abandon(failure *llm.Failure) error {
	if rl.shown {
		return failure
	}
	rl.out.discard()
	rl.stream = nil
	return nil
}

// failureIn returns the failure that a run of chunks ends in, if it does.
func failureIn(chunks []llm.Chunk) *llm.Failure {
	if len(chunks) == 0 || chunks[len(chunks)-1].Reason == nil {
		return nil
	}
	return chunks[len(chunks)-1].Reason.Failure
}

// finish sends what says that the answer is whole. Only a stored outcome leads here.
func (rl *relay) finish(outcome bus.Outcome, streamed bool) {
	rl.out.close()
	rl.answeredBy(outcome.Route, outcome.Member, outcome.Model)
	answer := answerOf(outcome)
	if rl.answered != nil {
		rl.answered(rl.head, answer)
	}
	rl.out.setHeader(rl.dialect.RequestIDHeader(), answer.Response.RequestID)
	if !streamed {
		rl.out.json(http.StatusOK, rl.dialect.Reply(rl.head, answer))
		return
	}
	if events := rl.out.buffer(); rl.stream != nil {
		*events = rl.stream.AppendEnd(*events, answer)
	} else {
		*events = rl.dialect.NewStream(rl.head).AppendWhole(*events, answer)
	}
	_ = rl.out.flush() // the answer is stored, whether or not the client stayed for it
}

func answerOf(outcome bus.Outcome) codec.Answer {
	answer := codec.Answer{Content: outcome.Message.Content, Finish: outcome.Finish.Kind, Usage: outcome.Usage, State: outcome.Message.Source.ReplayState}
	if outcome.Response != nil {
		answer.Response = *outcome.Response
	}
	return answer
}

// cancel ends a call that its client will not see the rest of. With settle it waits,
// while the client does, so that the client's next try does not find the session busy.
func (g *gateway) cancel(client context.Context, call *bus.Call, settle bool) {
	ctx, cancel := context.WithTimeout(context.Background(), cancelTimeout)
	defer cancel()
	if err := call.Cancel(ctx); err != nil {
		g.logger.Warn("a call that nobody is waiting for could not be cancelled", "session", call.Session().ID(), "error", err)
	} else if settle {
		defer context.AfterFunc(client, cancel)()
		_, _ = call.Wait(ctx) // the client is told why its stream broke, whatever the outcome
	}
}
