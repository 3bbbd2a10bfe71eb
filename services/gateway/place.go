package gateway

import (
	"github.com/llmbus/llmbus/pkg/bus"
)

// placed is a call that is on the bus.
type placed struct {
	*bus.Call
	liveFrom int // the first attempt to show as it streams; 0 for none
}

// place stores a call. A client that leaves meanwhile does not interrupt that, or its call could never be cancelled.
func (g *gateway) place(o *order) (*placed, error) {
	call, err := g.client.NewSession(o.labels).Send(g.life, bus.Request{
		Route: o.route, Model: o.Model, System: o.System, Messages: o.Messages, Tools: o.Tools, Options: o.Options,
		Labels: o.labels, Traceparent: o.traceparent,
	})
	p := &placed{Call: call}
	if !o.complete {
		p.liveFrom = 1
	}
	return p, err
}
