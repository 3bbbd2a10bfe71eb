package mock

import (
	"cmp"
	"net"
	"net/http"
	"time"
)

// exchange is one request and its answer.
type exchange struct {
	wire
	server  *Server
	request *http.Request
	dialect dialect
	call    call
	step    Step
	reply   reply
	facts   Request

	endpoint  endpoint
	embedCall embedCall
}

// play acts out the step.
func (x *exchange) play() {
	step := x.step
	x.pause(step.Delay)
	if x.broken {
		return
	}
	if f, ok := x.dialect.faults[step.Behaviour]; ok {
		f.message = cmp.Or(step.Text, f.message)
		f.wait = step.RetryAfter
		if step.is(RateLimit) {
			f.wait = cmp.Or(f.wait, x.server.config.RetryAfter)
		}
		x.fail(f)
		return
	}
	switch {
	case step.is(ConnectionReset, ConnectionRefused): // a refusal is met here only if it repeats past a Reopen
		x.drop(true)
	case step.is(NoHeaders):
		x.await(nil)
	case x.endpoint == embedEndpoint:
		x.embed()
	default:
		x.stream()
	}
}

// stream acts out the behaviours that begin with a 200.
func (x *exchange) stream() {
	step, contentType := x.step, x.dialect.streamType
	if step.is(WrongContentType) {
		contentType = "application/json"
	}
	x.response.Header().Set("Cache-Control", "no-cache")
	x.sendHeaders(http.StatusOK, contentType)
	x.flush()
	x.newline, x.split = x.dialect.newline, step.is(SplitBytes)
	e := x.dialect.encoder(&x.wire, &x.reply)

	for until := time.Now().Add(step.KeepAliveFor); !x.broken && (step.is(KeepaliveOnly) || time.Now().Before(until)); {
		x.dialect.keepAlive(&x.wire)
		x.pause(cmp.Or(step.Pace, x.server.config.Pace))
	}
	silent := step.is(EmptyBody, StreamDisconnect, Stall) && len(x.reply.blocks) == 0
	if !silent {
		e.open()
	}
	// The damage is followed by a good reply, which a client that skips bad events passes off as whole.
	if step.is(MalformedJSON, MalformedEvent) {
		x.event(x.dialect.damagedName, "%s", x.dialect.damaged(step))
	}
	cut := step.is(EmptyBody, StreamEOF, PartialEOF, StreamDisconnect, PartialDisconnect, Stall, InStreamError)
	x.sendBlocks(e, cut)

	switch {
	case step.is(StreamDisconnect, PartialDisconnect):
		x.drop(false)
	case step.is(Stall):
		x.await(nil)
	case step.is(InStreamError):
		e.fail()
	case !cut:
		e.finish()
	}
}

// sendBlocks streams the reply's content. If the reply is cut, its last block is left open.
func (x *exchange) sendBlocks(e encoder, cut bool) {
	pace := x.step.Pace
	if x.step.is(SlowSuccess) {
		pace = cmp.Or(pace, x.server.config.Pace)
	}
	for i, b := range x.reply.blocks {
		e.begin(b)
		size := x.step.DeltaSize
		if b.kind == toolBlock && x.dialect.wholeCalls {
			size = len(b.content)
		}
		for piece := range deltas(b.content, size) {
			x.pause(pace)
			sent := time.Now()
			e.delta(b, piece)
			if x.broken {
				return
			}
			x.facts.Deltas++
			if x.facts.Deltas > 1 {
				continue
			}
			x.facts.FirstChunk = sent
			x.server.journal.put(x.facts)
			if x.step.Gate != nil {
				x.await(x.step.Gate)
			}
		}
		if !cut || i < len(x.reply.blocks)-1 {
			e.end(b)
		}
	}
}

// drop cuts the connection. Only a reset sends RST, since that may discard bytes still on their way;
// otherwise the client gets all that was sent, and then a FIN in the middle of the chunked body.
func (x *exchange) drop(reset bool) {
	if x.broken {
		return
	}
	conn, _, err := http.NewResponseController(x.response).Hijack()
	x.broken = err != nil
	if x.broken {
		return
	}
	if reset {
		_ = conn.(*net.TCPConn).SetLinger(0) // fails only if the connection is already gone
	}
	conn.Close()
	x.facts.Ending = Dropped
}

func (x *exchange) sendHeaders(status int, contentType string) {
	h := x.response.Header()
	h.Set("Content-Type", contentType)
	if name := x.dialect.idHeader; name != "" {
		h.Set(name, x.facts.ID)
	}
	x.response.WriteHeader(status)
	x.facts.Status = status
}
