package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// placed is a call that is on the bus.
type placed struct {
	*bus.Call
	liveFrom int // the first attempt to show as it streams; 0 for none

	// asked is set where the client's next request will not name the session that holds the reply.
	asked    *conversation.Fingerprint
	restored bool // the call's history holds private state from an earlier session
}

// place stores a call, or joins the one that has its key. A client that leaves
// meanwhile does not interrupt that, or its call could never be cancelled.
func (g *gateway) place(o *order) (p *placed, err error) {
	p = &placed{}
	req := bus.Request{
		Route: o.route, Model: o.Model, System: o.System, Messages: o.Messages, Tools: o.Tools, Options: o.Options,
		Labels: o.labels, Traceparent: o.traceparent, NoWait: true,
	}
	if o.key != "" {
		req.ID = derivedID("call", o.key)
	}
	// Messages stays as the client sent it, since that is what a key is bound to.
	var messages []llm.Message
	messages, p.restored = conversation.Restore(g.recall(o), o.Messages)
	if o.session != "" || p.restored {
		req.Reconcile = func(history []llm.Message) (int, []llm.Message) { return conversation.Reconcile(history, messages) }
	}
	switch {
	case o.session != "":
		p.Call, err = g.sendInOrBeside(o, req)
	case o.key != "":
		p.Call, err = g.sendIn(derivedID("session", o.key), o, req)
	default:
		p.Call, err = g.client.NewSession(o.labels).Send(g.life, req)
	}
	if errors.Is(err, bus.ErrIDReused) {
		return nil, dialect.Refusal(http.StatusUnprocessableEntity, "this %s was already used for a different request", headerIdempotency)
	}
	if err != nil {
		return nil, err
	}
	if p.Session().ID() != o.session && (len(o.Tools) > 0 || o.Native != "") {
		p.asked = new(conversation.FingerprintOf(o.System, o.Messages))
	}
	if !o.complete {
		if p.liveFrom = 1; o.key != "" {
			p.liveFrom, err = g.firstHopefulAttempt(p.Call)
		}
	}
	return p, err
}

// derivedID gives every gateway the same id for the same key, and keeps the key itself out of the log.
func derivedID(purpose, key string) string {
	sum := sha256.Sum256([]byte(purpose + " " + key))
	return "key-" + hex.EncodeToString(sum[:16])
}

func (g *gateway) sendIn(id string, o *order, req bus.Request) (*bus.Call, error) {
	session, err := g.client.Session(id, o.labels)
	if err != nil {
		return nil, err
	}
	return session.Send(g.life, req)
}

// sendInOrBeside sends in the named session or, if that is busy, in a child of it.
func (g *gateway) sendInOrBeside(o *order, req bus.Request) (*bus.Call, error) {
	parent, err := g.client.Session(o.session, o.labels)
	if err != nil {
		return nil, err
	}
	if o.key != "" {
		return g.sendOnce(parent, o, req)
	}
	call, err := parent.Send(g.life, req)
	if !errors.Is(err, bus.ErrBusy) {
		return call, err
	}
	child, err := g.forkFor(parent, "", req)
	if err != nil {
		return nil, err
	}
	return child.Send(g.life, req)
}

// sendOnce is sendInOrBeside for a call with a key, which may be in either session already.
func (g *gateway) sendOnce(parent *bus.Session, o *order, req bus.Request) (*bus.Call, error) {
	childID := derivedID("child of "+o.session, o.key)
	defer g.takeTurn(childID)()
	forked, err := g.exists(childID)
	if err != nil {
		return nil, err
	}
	if !forked {
		if call, err := parent.Send(g.life, req); !errors.Is(err, bus.ErrBusy) {
			return call, err
		}
		if _, err := g.forkFor(parent, childID, req); err != nil {
			if raced, _ := g.exists(childID); !raced {
				return nil, err
			}
		}
	}
	// While the fork was being made, another gateway may have found the parent free.
	switch _, err := parent.Join(g.life, req.ID); {
	case err == nil:
		return parent.Send(g.life, req)
	case errors.Is(err, bus.ErrNoCall), errors.Is(err, bus.ErrPruned):
		return g.sendIn(childID, o, req)
	default:
		return nil, err
	}
}

// forkFor forks a busy session, unless it would refuse the request once it was idle: that would leave an empty fork.
func (g *gateway) forkFor(parent *bus.Session, id string, req bus.Request) (*bus.Session, error) {
	history, err := parent.History(g.life)
	if err != nil {
		return nil, err
	}
	idle := events.State{Header: &events.Header{}}
	if err := idle.Apply(events.Event{Data: &events.HistoryReplace{Messages: history}}); err != nil {
		return nil, err
	}
	keep, messages := req.Reconcile(history)
	if _, err := idle.Submit(events.Submission{Messages: messages, Keep: &keep}); err != nil {
		return nil, dialect.Refusal(http.StatusBadRequest, "%v", err)
	}
	return parent.Fork(g.life, bus.ForkOptions{ID: id})
}

// takeTurn waits until no other request here is placing the same call.
func (g *gateway) takeTurn(id string) (done func()) {
	mine := make(chan struct{})
	for {
		other, taken := g.placing.LoadOrStore(id, mine)
		if !taken {
			return func() {
				g.placing.Delete(id)
				close(mine)
			}
		}
		<-other.(chan struct{})
	}
}

func (g *gateway) exists(session string) (exists bool, err error) {
	err = g.j.View(g.life, session, func(state *events.State) { exists = state.Header != nil || state.Pruned })
	return exists, err
}

// firstHopefulAttempt keeps a client that rejoins from being shown, again, an
// attempt that has failed. It returns 0 if the call has ended.
func (g *gateway) firstHopefulAttempt(call *bus.Call) (attempt int, err error) {
	err = g.j.View(g.life, call.Session().ID(), func(state *events.State) {
		if current := state.Call; current != nil && current.Request.CallID == call.Ref().CallID {
			if attempt = current.LastAttempt().Attempt; current.Phase != events.Streaming {
				attempt++
			}
		}
	})
	return attempt, err
}
