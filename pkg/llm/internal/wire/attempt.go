package wire

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

const maxErrorBytes = 256 << 10

// attempt finishes the reply, or returns why it could not.
func (a *Adapter) attempt(ctx context.Context, out *outgoing, reply *Reply) *llm.Failure {
	if ctx.Err() != nil {
		return interrupted(ctx)
	}
	if out.failure != nil {
		return out.failure
	}
	x := a.newExchange(ctx)
	defer x.release()
	failure := x.run(out, reply)
	switch {
	case failure == nil:
		return nil
	case ctx.Err() != nil:
		return interrupted(ctx)
	}
	failure.RequestID = cmp.Or(failure.RequestID, fault.RequestID(x.header))
	return a.mask.Apply(*failure)
}

func interrupted(ctx context.Context) *llm.Failure {
	if failure, ok := errors.AsType[*llm.Failure](context.Cause(ctx)); ok {
		return failure
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return llm.Failf(llm.CodeDeadline, "the call's deadline passed")
	}
	return llm.Failf(llm.CodeAborted, "the call was cancelled")
}

// exchange is one HTTP request and its response.
type exchange struct {
	*Adapter
	caller    context.Context
	line      context.Context // the request's own, which outlives the caller's while the response is drained
	hangUp    context.CancelCauseFunc
	detach    func() bool
	idle      *time.Timer
	deadline  *time.Timer
	header    http.Header
	body      *body       // nil until the response has come
	connected atomic.Bool // the request may have been sent
	reusable  bool        // the provider has said all it has to say
}

var (
	errIdle    = errors.New("idle")
	errTooSlow = errors.New("too slow")
)

func (a *Adapter) newExchange(ctx context.Context) *exchange {
	x := &exchange{Adapter: a, caller: ctx}
	x.line, x.hangUp = context.WithCancelCause(context.WithoutCancel(ctx))
	x.detach = context.AfterFunc(ctx, func() { x.hangUp(nil) })
	x.idle = time.AfterFunc(a.idleTimeout, func() { x.hangUp(errIdle) })
	x.deadline = time.AfterFunc(a.attemptTimeout, func() { x.hangUp(errTooSlow) })
	return x
}

func (x *exchange) run(out *outgoing, reply *Reply) *llm.Failure {
	// RoundTrip follows no redirect. Without GetBody, neither HTTP/1 nor HTTP/2
	// can send the request again once its body has been touched.
	request := http.Request{
		Method: http.MethodPost, URL: out.url, Header: out.header, Host: out.header.Get("Host"),
		Body: io.NopCloser(bytes.NewReader(out.body)), ContentLength: int64(len(out.body)),
	}
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) }}
	response, err := x.Transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(x.line, trace))) //nolint:bodyclose // release closes it
	reply.meter.billable = err == nil || x.connected.Load()
	if err != nil {
		return x.broken(err)
	}
	x.header = response.Header
	x.body = &body{source: response.Body, idle: x.idle, idleTimeout: x.idleTimeout}
	err = x.decompress()
	if response.StatusCode >= http.StatusMultipleChoices {
		reply.meter.billable = !declined(response.StatusCode)
		return x.refused(response.StatusCode)
	}
	if err != nil {
		return x.broken(err)
	}
	reply.Response.RequestID = x.mask.RequestID(x.header)
	if out.whole != nil {
		return x.readWhole(out.whole)
	}
	decoder := x.dialect.NewDecoder(reply)
	reply.describe = decoder.Describe
	events := &eventReader{body: x.body}
	failure := x.readEvents(events, decoder, reply)
	if report, ok := events.stray.report(); ok {
		return fault.FromResponse(0, x.header, report, time.Now())
	}
	if failure != nil {
		return failure
	}
	x.detach() // a caller that cancels on seeing the finish need not cost the connection
	decoder.Flush()
	return reply.conclude()
}

// decompress reads gzip, which llmbus does not ask for and some proxies send all the same.
func (x *exchange) decompress() error {
	if encoding := strings.ToLower(x.header.Get("Content-Encoding")); encoding != "gzip" && encoding != "x-gzip" {
		return nil
	}
	plain, err := gzip.NewReader(x.body)
	if err == nil {
		x.body = &body{source: readCloser{plain, x.body.source}, idle: x.idle, idleTimeout: x.idleTimeout}
	}
	return err
}

type readCloser struct {
	io.Reader
	io.Closer
}

func (x *exchange) refused(status int) *llm.Failure {
	if status < http.StatusBadRequest {
		location, _, _ := strings.Cut(x.header.Get("Location"), "?")
		failure := llm.Failf(llm.CodeInvalidRequest, "the provider redirects to %q, and redirects are not followed: correct baseURL", location)
		failure.Status = status
		return failure
	}
	// If the body breaks off, the status still says enough.
	text, _ := io.ReadAll(io.LimitReader(x.body, maxErrorBytes))
	return fault.FromResponse(status, x.header, text, time.Now())
}

// readEvents returns nil once the provider has ended its reply.
func (x *exchange) readEvents(events *eventReader, decoder Decoder, reply *Reply) *llm.Failure {
	for event, err := range events.all {
		if err != nil {
			return llm.Failf(llm.CodeMalformed, "an event from the provider is over the limit of %d MiB", llm.MaxEventBytes>>20)
		}
		switch err := dispatch(decoder, reply, event); {
		case errors.Is(err, ErrReported):
			x.reusable = true
			return fault.FromResponse(0, x.header, event.data, time.Now())
		case errors.Is(err, ErrRestarted):
			return llm.Failf(llm.CodeTransport, "%v", err)
		case err != nil && event.unterminated:
			// The body ended in the middle of this event.
			reply.stopped = reply.stopped && !x.dialect.EndsAtEOF
		case err != nil:
			return llm.Failf(llm.CodeMalformed, "cannot read an event from the provider (%v): %s", err, event.data)
		case reply.checkSize() != nil:
			return reply.checkSize()
		case reply.abandoned, x.caller.Err() != nil:
			return llm.Failf(llm.CodeAborted, "the caller left")
		case reply.ended:
			x.reusable = true
			return nil
		}
	}
	return x.bodyEnded(reply, events)
}

func dispatch(decoder Decoder, reply *Reply, e event) error {
	switch data := bytes.TrimSpace(e.data); {
	case rawjson.DeeperThan(data, llm.MaxNesting):
		return llm.ErrTooDeep
	case e.name == "error":
		return ErrReported
	case len(data) == 0, e.name == "ping", e.name == "keepalive", e.name == "heartbeat":
		return nil
	case string(data) == "[DONE]":
		reply.End()
		return nil
	default:
		return decoder.Event(reply.masked(data))
	}
}

// bodyEnded judges a body that stopped short of its dialect's last event.
func (x *exchange) bodyEnded(reply *Reply, events *eventReader) *llm.Failure {
	clean := errors.Is(x.body.err, io.EOF)
	text := bytes.TrimSpace(events.stray)
	contentType := x.header.Get("Content-Type")
	switch {
	case reply.stopped && x.caller.Err() == nil && (clean || !x.dialect.EndsAtEOF):
		return nil
	case !clean:
		return x.broken(x.body.err)
	case !events.started && len(text) > 0 && (events.stray.isJSON() || !strings.HasPrefix(strings.ToLower(contentType), "text/event-stream")):
		return llm.Failf(llm.CodeMalformed, "the provider sent no event stream (Content-Type %q): %s", contentType, text)
	default:
		return llm.Failf(llm.CodeTransport, "the stream ended before its finish")
	}
}

func (x *exchange) broken(err error) *llm.Failure {
	switch cause := context.Cause(x.line); {
	case errors.Is(cause, errIdle):
		return llm.Failf(llm.CodeTimeout, "the provider sent nothing for %v (idleTimeout)", x.idleTimeout)
	case errors.Is(cause, errTooSlow):
		return llm.Failf(llm.CodeTimeout, "the attempt took longer than %v (attemptTimeout)", x.attemptTimeout)
	default:
		return llm.Failf(llm.CodeTransport, "the connection to the provider failed: %v", err)
	}
}

// release ends the exchange. HTTP/1 reuses a connection only once its response
// has been read to the end, which may come a moment after the last event.
func (x *exchange) release() {
	x.detach()
	if !x.reusable || x.body.err != nil {
		x.close()
		return
	}
	x.deadline.Reset(x.DrainTime)
	x.draining.RLock()
	go func() {
		defer x.draining.RUnlock()
		_, _ = io.CopyN(io.Discard, x.body, maxErrorBytes)
		x.close()
	}()
}

func (x *exchange) close() {
	x.idle.Stop()
	x.deadline.Stop()
	x.hangUp(nil)
	if x.body != nil {
		x.body.source.Close()
	}
}
