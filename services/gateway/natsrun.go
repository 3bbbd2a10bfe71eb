package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/nats-io/nats.go/micro"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// runReceipt says where a run's events are.
type runReceipt struct {
	Session string `json:"session"`
	RunID   string `json:"runId"`
	Follow  string `json:"follow"` // the subject of all the session's events
	Run     string `json:"run"`    // the subject of its runs' starts, waits and ends
	Stream  string `json:"stream"` // the stream that stores both
}

func (a *natsAPI) runReceiptOf(run *bus.Run) []byte {
	names, session := a.j.Names(), run.Session().ID()
	return plainJSON(runReceipt{
		Session: session, RunID: run.ID(), Stream: names.Stream(),
		Follow: names.Subject(session, events.KindAny), Run: names.Subject(session, events.KindRun),
	})
}

// startRun never waits for a busy session: the run ahead may wait for days, and this one is not stored meanwhile.
func (a *natsAPI) startRun(msg micro.Request) (run *bus.Run, wait bool, err error) {
	reserved := memory.Reservation{Limiter: a.requests}
	defer reserved.Release()
	req, err := a.readCall(msg.Data(), &reserved)
	if err != nil {
		return nil, false, err
	}
	session, err := req.session(a.client)
	if err != nil {
		return nil, false, err
	}
	request := req.busRequest(traceparentOf(msg.Headers()))
	request.NoWait = true
	run, err = session.Start(a.life, req.Agent, request)
	if errors.Is(err, bus.ErrBusy) {
		err = dialect.Refusal(http.StatusConflict, "session %s: %v", session.ID(), err)
	}
	return run, req.Wait != nil && *req.Wait && msg.Reply() != "", err
}

// run answers once the run is stored, unless it is asked to wait for the outcome.
func (a *natsAPI) run(msg micro.Request) ([]byte, error) {
	run, wait, err := a.startRun(msg)
	if err != nil {
		return nil, err
	}
	if !wait {
		return a.runReceiptOf(run), nil
	}
	reserved := memory.Reservation{Limiter: a.largeReplies}
	defer reserved.Release()
	outcome, err := run.Wait(journal.WithReservation(a.life, &reserved))
	if err != nil && outcome.Failure == nil {
		outcome.Session, outcome.Message, outcome.Failure = run.Session().ID(), nil, new(problemOf(err).Failure)
	}
	body, spillErr := a.fit(outcome)
	if spillErr != nil {
		return nil, spillErr
	}
	return body, err
}

// cancelRun cancels the session's run with that id or, with none, the one under way. Its errors include bus.ErrNoRun.
func (a *natsAPI) cancelRun(session *bus.Session, id string) ([]byte, error) {
	run, err := session.JoinRun(a.life, id)
	if err == nil {
		err = run.Cancel(a.life)
	}
	if err != nil {
		return nil, err
	}
	return a.runReceiptOf(run), nil
}

// decide returns the endpoint that stores an approval, or a denial.
func (a *natsAPI) decide(store func(*bus.Session, context.Context, bus.Decision) (bus.Pending, error)) endpoint {
	return func(msg micro.Request) ([]byte, error) {
		var req struct {
			Session  string `json:"session"`
			ToolCall string `json:"toolCall"`
			By       string `json:"by"`
			Reason   string `json:"reason"`
		}
		if err := decodeStrictly(msg.Data(), &req); err != nil {
			return nil, err
		}
		session, err := a.client.Session(req.Session, nil)
		if err != nil {
			return nil, err
		}
		call, err := store(session, a.life, bus.Decision{ToolCall: req.ToolCall, By: req.By, Reason: req.Reason})
		if err != nil {
			return nil, err
		}
		call.Arguments = "" // they may not fit a message
		return plainJSON(call), nil
	}
}

// resolve gives a suspended tool call its result.
func (a *natsAPI) resolve(msg micro.Request) ([]byte, error) {
	var req struct {
		Session  string `json:"session"`
		ToolCall string `json:"toolCall"`
		Result   string `json:"result"`
		IsError  bool   `json:"isError"`
	}
	if err := decodeStrictly(msg.Data(), &req); err != nil {
		return nil, err
	}
	session, err := a.client.Session(req.Session, nil)
	if err != nil {
		return nil, err
	}
	var failure error
	if req.IsError {
		failure = errors.New(req.Result)
	}
	if err := session.Resolve(a.life, req.ToolCall, req.Result, failure); err != nil {
		return nil, err
	}
	return []byte("{}"), nil
}
