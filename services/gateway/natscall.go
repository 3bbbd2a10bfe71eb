package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go/micro"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// callRequest is the body of a request to <namespace>-api.call, or to <namespace>-api.run.
type callRequest struct {
	Agent        string        `json:"agent"` // of a run
	Session      string        `json:"session"`
	ID           string        `json:"id"`
	Route        string        `json:"route"`
	Model        string        `json:"model"`
	System       string        `json:"system"`
	SystemBlocks []llm.Block   `json:"systemBlocks"`
	Messages     []callMessage `json:"messages"`
	Prompt       string        `json:"prompt"` // short for a last user message
	Tools        []llm.Tool    `json:"tools"`
	Options      llm.Options   `json:"options"`
	Labels       events.Labels `json:"labels"`
	Deadline     time.Time     `json:"deadline"`
	Wait         *bool         `json:"wait"`
	// DataRef names an object that holds the request instead.
	DataRef string `json:"dataref"`
}

// callMessage is an llm.Message whose content may be a plain string.
type callMessage struct {
	Role    llm.Role    `json:"role"`
	Content callContent `json:"content"`
	Source  llm.Source  `json:"source"`
	ID      string      `json:"id"`
	Native  llm.Native  `json:"native"`
}

type callContent []llm.Block

func (c *callContent) UnmarshalJSON(raw []byte) error {
	if raw[0] != '"' {
		if err := strictDecoder(raw).Decode((*[]llm.Block)(c)); err != nil {
			return fmt.Errorf("a message's content is a string or blocks: %w", codec.Reword(err))
		}
		return nil
	}
	*c = callContent{llm.Text("")}
	return json.Unmarshal(raw, &(*c)[0].Text)
}

// receipt says where a call's events are.
type receipt struct {
	Session string `json:"session"`
	events.CallRef
	Follow  string `json:"follow,omitempty"`  // the subject of all the session's events
	Outcome string `json:"outcome,omitempty"` // the subject of its outcomes
	Stream  string `json:"stream,omitempty"`  // the stream that stores both
	DataRef string `json:"dataref,omitempty"` // the outcome itself, where it is too large for a message
}

func receiptOf(names topology.Names, call *bus.Call) receipt {
	session := call.Session().ID()
	return receipt{
		Session: session, CallRef: call.Ref(), Stream: names.Stream(),
		Follow: names.Subject(session, events.KindAny), Outcome: names.Subject(session, events.KindOutcome),
	}
}

func strictDecoder(body []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	return decoder
}

// decodeStrictly refuses unknown fields: a misspelt "session" would otherwise start a new conversation in silence.
func decodeStrictly(body []byte, into any) error {
	body = bytes.TrimPrefix(body, byteOrderMark)
	if err := dialect.CheckItems(body); err != nil {
		return err
	}
	err := errors.New("it is not valid JSON")
	if json.Valid(body) {
		err = strictDecoder(body).Decode(into)
	}
	if err != nil {
		return dialect.Refusal(http.StatusBadRequest, "bad request: %.300v", codec.Reword(err))
	}
	return nil
}

func (a *natsAPI) readCall(body []byte, reserved *memory.Reservation) (req callRequest, err error) {
	if err := reserved.Reserve(a.life, len(body)); err != nil {
		return req, err
	}
	if err = decodeStrictly(body, &req); err != nil || req.DataRef == "" {
		return req, err
	}
	if err := reserved.Reserve(a.life, llm.MaxRequestBytes); err != nil {
		return req, err
	}
	owner, body, err := a.j.GetData(a.life, req.DataRef, llm.MaxRequestBytes)
	if errors.Is(err, journal.ErrUnreadable) {
		return req, dialect.Refusal(http.StatusBadRequest, "dataref: %v", err)
	}
	req.DataRef = ""
	if err == nil {
		err = decodeStrictly(body, &req)
	}
	switch {
	case err != nil:
	case req.DataRef != "":
		err = dialect.Refusal(http.StatusBadRequest, "dataref: its object holds another dataref")
	case req.Session != "" && req.Session != owner:
		err = dialect.Refusal(http.StatusBadRequest, "dataref: its object belongs to session %s, not %.140q", owner, req.Session)
	}
	req.Session = owner
	return req, err
}

// session is the named one. With only an id, it follows from that, so that a repeat joins the call.
func (r callRequest) session(client *bus.Client) (*bus.Session, error) {
	switch {
	case r.Session != "":
		return client.Session(r.Session, r.Labels)
	case r.ID != "":
		return client.Session(derivedID("session of call", r.ID), r.Labels)
	default:
		return client.NewSession(r.Labels), nil
	}
}

func (r callRequest) busRequest(traceparent string) bus.Request {
	req := bus.Request{
		ID: r.ID, Route: r.Route, Model: r.Model, System: r.System, SystemBlocks: r.SystemBlocks, Tools: r.Tools, Options: r.Options,
		Labels: r.Labels, Deadline: r.Deadline, Traceparent: traceparent,
	}
	for _, m := range r.Messages {
		req.Messages = append(req.Messages, llm.Message{Role: m.Role, Content: m.Content, Source: m.Source, ID: m.ID, Native: m.Native})
	}
	if r.Prompt != "" {
		req.Messages = append(req.Messages, llm.User(llm.Text(r.Prompt)))
	}
	return req
}

// traceparentOf allows for any case, since NATS does not fold a header's name.
func traceparentOf(headers micro.Headers) string {
	for name := range headers {
		if strings.EqualFold(name, headerTraceparent) {
			return headers.Get(name)
		}
	}
	return ""
}
