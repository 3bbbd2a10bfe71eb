package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go/micro"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

const (
	apiVersion = "1.0.0"
	// maxDescription keeps an error's header short. The body has all of it.
	maxDescription = 200
)

// natsAPI is the micro service on <namespace>-api.
type natsAPI struct {
	*gateway
	stop func() // takes no more requests, and waits for those that it took
}

// endpointStats supplements micro's own, which end when a handler returns, and so before the reply.
type endpointStats struct{ running, failed atomic.Int64 }

func (s *endpointStats) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"running":%d,"failed":%d}`, s.running.Load(), s.failed.Load()), nil
}

// endpoint answers one request. With an error, its reply may be nil.
type endpoint func(micro.Request) (reply []byte, err error)

func (g *gateway) serveNATS(ctx context.Context) (*natsAPI, error) {
	j, api := g.j, &natsAPI{gateway: g}
	namespace := string(j.Names().Namespace)
	endpoints := map[string]endpoint{
		"call": api.call, "cancel": api.cancelCall, "routes": api.listRoutes, "usage": api.usage,
		"run": api.run, "approve": api.decide((*bus.Session).Approve), "deny": api.decide((*bus.Session).Deny), "resolve": api.resolve,
	}
	stats := map[string]*endpointStats{}
	for name := range endpoints {
		stats[name] = new(endpointStats)
	}
	service, err := j.Conn().AddService(micro.Config{
		Name: namespace, Version: apiVersion, Description: "LLM calls, recorded on JetStream", QueueGroup: j.Names().Of("gateway"),
		StatsHandler: func(e *micro.Endpoint) any { return stats[e.Name] },
	}, replyOf(nil, errStopping), g.logger)
	if err != nil {
		return nil, fmt.Errorf("start the NATS API: %w", err)
	}
	api.stop = service.Close
	group := service.AddGroup(namespace + "-api")
	for name, answer := range endpoints {
		if err == nil {
			err = group.AddEndpoint(name, service.Handler(math.MaxInt, stats[name].count(answer)))
		}
	}
	if err == nil {
		err = j.Conn().RetryFlush(ctx)
	}
	if err != nil {
		api.stop()
		return nil, fmt.Errorf("start the NATS API: %w", err)
	}
	return api, nil
}

func (s *endpointStats) count(answer endpoint) func(micro.Request) natsconn.Reply {
	return func(req micro.Request) natsconn.Reply {
		s.running.Add(1)
		defer s.running.Add(-1)
		body, err := answer(req)
		if err != nil {
			s.failed.Add(1)
		}
		return replyOf(body, err)
	}
}

func replyOf(body []byte, err error) natsconn.Reply {
	if err == nil {
		return natsconn.Reply{Body: body}
	}
	p := problemOf(err)
	if body == nil {
		body = plainJSON(struct {
			Failure llm.Failure `json:"failure"`
		}{p.Failure})
	}
	words := strings.FieldsFunc(fmt.Sprintf("%.*s", maxDescription, p.Failure.Error()), func(r rune) bool { return r <= ' ' })
	return natsconn.Reply{Body: body, Code: strconv.Itoa(p.Status), Description: strings.Join(words, " ")}
}

// submit stores a call. While that waits for a busy session it holds no memory but its message's, and is then decoded again.
func (a *natsAPI) submit(msg micro.Request) (session *bus.Session, call *bus.Call, wait bool, err error) {
	reserved := memory.Reservation{Limiter: a.requests}
	defer reserved.Release()
	for {
		req, err := a.readCall(msg.Data(), &reserved)
		if err == nil && req.Agent != "" {
			err = dialect.Refusal(http.StatusBadRequest, "bad request: a call has no agent: send a run to %s-api.run", a.j.Names().Namespace)
		}
		if err == nil {
			session, err = req.session(a.client)
		}
		if err != nil {
			return nil, nil, false, err
		}
		deadline, request := req.Deadline, req.busRequest(traceparentOf(msg.Headers()))
		request.NoWait = deadline.IsZero() || time.Now().Before(deadline) // once that has passed, Send gives the failure at once
		wait = (req.Wait == nil || *req.Wait) && msg.Reply() != ""
		call, err = session.Send(a.life, request)
		if !errors.Is(err, bus.ErrBusy) {
			return session, call, wait, err
		}
		reserved.Release()
		if err := a.awaitIdle(session, deadline); err != nil {
			return session, nil, false, err
		}
	}
}

// awaitIdle returns once the session's call or run has ended, or the deadline has passed.
func (a *natsAPI) awaitIdle(session *bus.Session, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(a.life, cmp.Or(deadline, time.Now().Add(time.Hour)))
	defer cancel()
	var outcome bus.Outcome
	running, err := session.Current(ctx)
	if err == nil {
		outcome, err = running.Wait(ctx)
	} else if errors.Is(err, bus.ErrNoCall) {
		err = runner.AwaitIdle(ctx, a.j, session.ID(), true, time.Time{})
	}
	if outcome.CallID != "" || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return nil
	}
	return err
}

func (a *natsAPI) call(msg micro.Request) ([]byte, error) {
	session, call, wait, err := a.submit(msg)
	if session == nil {
		return nil, err
	}
	outcome := bus.Outcome{Session: session.ID()}
	reserved := memory.Reservation{Limiter: a.largeReplies}
	defer reserved.Release()
	if err == nil {
		outcome.CallRef = call.Ref()
		if !wait {
			return plainJSON(receiptOf(a.j.Names(), call)), nil
		}
		var ended bus.Outcome
		ended, err = call.Wait(journal.WithReservation(a.life, &reserved))
		if ended.CallID != "" {
			outcome = ended
		}
	}
	if err != nil && outcome.Failure == nil {
		outcome.Failure = new(problemOf(err).Failure)
	}
	body, spillErr := a.fit(outcome)
	if spillErr != nil {
		return nil, fmt.Errorf("call %s of session %s has ended, but its outcome is too large to send: %w", outcome.CallID, outcome.Session, spillErr)
	}
	return body, err
}

// fit returns an outcome's JSON or, if that is too large for a message, a dataref to it.
func (a *natsAPI) fit(outcome bus.Outcome) ([]byte, error) {
	j := a.j
	body, err := json.Marshal(outcome)
	if err != nil || len(body) <= j.Conn().MessageLimit() {
		return body, err
	}
	ref, err := j.PutData(a.life, outcome.Session, body)
	return plainJSON(receipt{Session: outcome.Session, CallRef: outcome.CallRef, DataRef: ref}), err
}

func (a *natsAPI) cancelCall(msg micro.Request) ([]byte, error) {
	var req struct {
		Session string `json:"session"`
		ID      string `json:"id"`
	}
	if err := decodeStrictly(msg.Data(), &req); err != nil {
		return nil, err
	}
	session, err := a.client.Session(req.Session, nil)
	if err != nil {
		return nil, err
	}
	if receipt, err := a.cancelRun(session, req.ID); !errors.Is(err, bus.ErrNoRun) {
		return receipt, err
	}
	find := session.Current
	if req.ID != "" {
		find = func(ctx context.Context) (*bus.Call, error) { return session.Join(ctx, req.ID) }
	}
	call, err := find(a.life)
	if err == nil {
		err = call.Cancel(a.life)
	}
	if err != nil {
		return nil, err
	}
	return plainJSON(receiptOf(a.j.Names(), call)), nil
}

func (a *natsAPI) listRoutes(micro.Request) ([]byte, error) {
	routes, err := a.client.Routes(a.life)
	if err != nil {
		return nil, err
	}
	return plainJSON(routes), nil
}

// plainJSON encodes a struct of strings and numbers, which cannot fail.
func plainJSON(v any) []byte {
	body, _ := json.Marshal(v)
	return body
}
