package gateway

import (
	"bytes"
	"errors"
	"net/http"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/keyvalue"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

const (
	headerSession     = "X-Llmbus-Session"
	headerCall        = "X-Llmbus-Call"
	headerLabels      = "X-Llmbus-Labels"
	headerDelivery    = "X-Llmbus-Delivery"
	headerIdempotency = "Idempotency-Key"
	headerTraceparent = "Traceparent"
)

var byteOrderMark = []byte("\ufeff")

// httpRequest is the call that an HTTP client asked for. Of its headers only those that ask for features go to the provider.
// Nothing else of the request, its credentials least of all, goes further.
type httpRequest struct {
	codec.Request
	who         Principal
	client      conversation.Client
	route       string
	session     string
	continues   string // the session of the reply that the request says it follows
	key         string
	credential  string // only to tell clients apart
	labels      events.Labels
	traceparent string
	complete    bool // only the winning attempt is shown
}

func (g *gateway) readRequest(w http.ResponseWriter, r *http.Request, d dialect.Dialect, reserved *memory.Reservation) (*httpRequest, error) {
	in, err := g.newRequest(r)
	if err != nil {
		return nil, err
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	body, err := g.readBody(w, r, buffer, reserved)
	if err != nil {
		return nil, err
	}
	body = bytes.TrimPrefix(body, byteOrderMark)
	if err := dialect.CheckItems(body); err != nil {
		return nil, err
	}
	if in.Request, err = d.Parse(body, r.Header); err != nil {
		return nil, dialect.BadRequest(err)
	}
	if d.CarriesState() {
		in.client.Carries = d.Name()
	}
	in.complete = in.complete || !in.Stream
	routes, err := g.routes(r.Context())
	if err != nil {
		return nil, err
	}
	var route control.RouteInfo
	if route, in.Model, err = g.resolveFor(in.who, routes, d.Name(), in.Model); err != nil {
		return nil, err
	}
	in.route = route.Name
	in.Messages = codec.Reissue(in.Messages, codec.Untagged(d.Name(), ""), codec.Untagged(d.Name(), in.route))
	if failure := untranslatable(in.Request.Request, route, routes); failure != nil {
		return nil, &dialect.Problem{Status: http.StatusBadRequest, Failure: *failure}
	}
	return in, nil
}

// newRequest reads a request's headers, and confines its labels, key and session to its principal.
func (g *gateway) newRequest(r *http.Request) (in *httpRequest, err error) {
	in = &httpRequest{who: PrincipalOf(r.Context()), credential: credentialOf(r)}
	if err := in.readHeaders(r.Header); err != nil {
		return nil, dialect.Refusal(http.StatusBadRequest, "%v", err)
	}
	if !in.who.IsAdmin() { // a client could otherwise spend another's budget
		if key := g.clients().Reserved(in.who.client, in.labels); key != "" {
			return nil, dialect.Refusal(http.StatusForbidden, "the label %s=%.200q is fixed for another client", key, in.labels[key])
		}
	}
	in.labels, in.key = withClientSession(in.labels.With(in.who.client.Labels), r.Header), in.who.qualify(in.key)
	in.session, err = g.sessionNamed(r.Context(), in.who, in.session)
	return in, err
}

func (in *httpRequest) readHeaders(h http.Header) (err error) {
	in.session, in.key, in.traceparent = h.Get(headerSession), h.Get(headerIdempotency), h.Get(headerTraceparent)
	switch strings.ToLower(h.Get(headerDelivery)) {
	case "", "live":
	case "complete":
		in.complete = true
	default:
		return errors.New(headerDelivery + ": want live or complete")
	}
	var pairs []string
	for _, line := range h.Values(headerLabels) {
		for pair := range strings.SplitSeq(line, ",") {
			if strings.TrimSpace(pair) != "" {
				pairs = append(pairs, pair)
			}
		}
	}
	if in.labels, err = keyvalue.ParseLabels(pairs); err != nil {
		return errors.New(headerLabels + ": " + err.Error())
	}
	return nil
}
