package gateway

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"strings"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/keyvalue"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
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

// order is a call as an HTTP client placed it. Nothing else of the request, its credentials least of all, goes further.
type order struct {
	dialect.Request
	route       string
	session     string
	key         string
	labels      events.Labels
	traceparent string
	complete    bool // only the winning attempt is shown
}

func (g *gateway) readOrder(w http.ResponseWriter, r *http.Request, d dialect.Dialect) (*order, error) {
	o := &order{}
	if err := o.readHeaders(r.Header); err != nil {
		return nil, dialect.Refusal(http.StatusBadRequest, "%v", err)
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	err := readBody(w, r, buffer)
	if err != nil {
		return nil, err
	}
	body := bytes.TrimPrefix(*buffer, byteOrderMark)
	if err := dialect.CheckItems(body); err != nil {
		return nil, err
	}
	if o.Request, err = d.Parse(body); err != nil {
		return nil, dialect.Refusal(http.StatusBadRequest, "%v", err)
	}
	o.complete = o.complete || !o.Stream
	routes, err := g.routes(r.Context())
	if err != nil {
		return nil, err
	}
	var route control.RouteInfo
	route, o.Model = resolve(routes, o.Model)
	o.route = route.Name
	if o.Native != "" && isProvider(route.Dialect) && route.Dialect != d.Name() {
		return nil, dialect.Refusal(http.StatusBadRequest, "%s is not supported on a route of dialect %s, only %s", o.Native, route.Dialect, d.Name())
	}
	return o, nil
}

func (o *order) readHeaders(h http.Header) (err error) {
	o.session, o.key, o.traceparent = h.Get(headerSession), h.Get(headerIdempotency), h.Get(headerTraceparent)
	switch strings.ToLower(h.Get(headerDelivery)) {
	case "", "live":
	case "complete":
		o.complete = true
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
	if o.labels, err = keyvalue.ParseLabels(pairs); err != nil {
		return errors.New(headerLabels + ": " + err.Error())
	}
	return nil
}

// readBody grows its buffer as bytes arrive, so that a mere claim of a length costs nothing.
func readBody(w http.ResponseWriter, r *http.Request, into *[]byte) error {
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return dialect.Refusal(http.StatusUnsupportedMediaType, "the Content-Encoding %.40q is not supported", encoding)
	}
	var err error
	if r.ContentLength <= llm.MaxRequestBytes {
		body := bytes.NewBuffer(*into)
		_, err = body.ReadFrom(http.MaxBytesReader(w, r.Body, llm.MaxRequestBytes))
		*into = body.Bytes()
	}
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge || r.ContentLength > llm.MaxRequestBytes:
		return dialect.Refusal(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %d MiB", llm.MaxRequestBytes>>20)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return dialect.Refusal(http.StatusRequestTimeout, "the body came too slowly")
	case err != nil:
		return dialect.Refusal(http.StatusBadRequest, "read the body: %v", err)
	default:
		return nil
	}
}
