package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// submitted is a call that is stored.
type submitted struct {
	*bus.Call
	liveFrom int // the first attempt to show as it streams; 0 for none

	// asked is set where the client's next request will not name the session that holds the reply.
	asked    *conversation.Fingerprint
	restored bool // the call's history holds private state from an earlier session
}

// submit stores a call, or joins the one that has its key. A client that leaves
// meanwhile does not interrupt that, or its call could never be cancelled.
func (g *gateway) submit(in *httpRequest) (call *submitted, err error) {
	call = &submitted{}
	req := bus.Request{
		Route: in.route, Model: in.Model, System: in.System, SystemBlocks: in.SystemBlocks, Messages: in.Messages, Tools: in.Tools, Options: in.Options,
		Labels: in.labels, Traceparent: in.traceparent, NoWait: true,
	}
	if in.key != "" {
		req.ID = derivedID("call", in.key)
	}
	// Messages stays as the client sent it, since that is what a key is bound to.
	var messages []llm.Message
	messages, call.restored = in.client.Restore(g.recall(in), in.Messages)
	if in.session != "" || call.restored {
		req.Reconcile = func(history []llm.Message) (int, []llm.Message) { return in.client.Reconcile(history, messages) }
	}
	switch {
	case in.session != "":
		call.Call, err = g.sendNamed(in, req)
	case in.key != "":
		call.Call, err = g.sendIn(derivedID("session", in.key), in, req)
	default:
		call.Call, err = g.sendUnkeyed(g.client.NewSession(in.labels), req)
	}
	if errors.Is(err, bus.ErrIDReused) {
		return nil, dialect.Refusal(http.StatusUnprocessableEntity, "this %s was already used for a different request", headerIdempotency)
	}
	if err != nil {
		return nil, err
	}
	if call.Session().ID() != in.session && len(in.Tools) > 0 {
		call.asked = new(conversation.FingerprintOf(in.Messages))
	}
	if !in.complete {
		call.liveFrom = 1
		if in.key != "" {
			call.liveFrom, err = g.firstUnfailedAttempt(call.Call)
		}
	}
	return call, err
}

// derivedID gives every gateway the same id for the same key, and keeps the key itself out of the log.
func derivedID(purpose, key string) string {
	sum := sha256.Sum256([]byte(purpose + " " + key))
	return "key-" + hex.EncodeToString(sum[:16])
}

func (g *gateway) sendIn(id string, in *httpRequest, req bus.Request) (*bus.Call, error) {
	session, err := g.client.Session(id, in.labels)
	if err != nil {
		return nil, err
	}
	return session.Send(g.life, req)
}

func (g *gateway) sendNamed(in *httpRequest, req bus.Request) (*bus.Call, error) {
	session, err := g.client.Session(in.session, in.labels)
	switch {
	case err != nil:
		return nil, err
	case in.key != "":
		return g.sendOrForkOnce(session, in, req)
	default:
		return g.sendOrFork(session, req)
	}
}

// errForked refuses a keyed call to a session whose fork for that key exists.
var errForked = errors.New("the key has a fork")

// sendOrFork sends a call with no key in the named session or, if that is busy, in a fork of it.
func (g *gateway) sendOrFork(parent *bus.Session, req bus.Request) (*bus.Call, error) {
	call, err := g.sendUnkeyed(parent, req)
	if !errors.Is(err, bus.ErrBusy) {
		return call, err
	}
	child, err := g.forkFor(parent, "", req)
	if err != nil {
		return nil, err
	}
	return g.sendUnkeyed(child, req)
}

// sendUnkeyed sends a call that no client can rejoin, and so ends with this process.
func (g *gateway) sendUnkeyed(session *bus.Session, req bus.Request) (*bus.Call, error) {
	return session.SendOnTerms(g.life, req, control.Terms{Gateway: g.owner.ID})
}

// sendOrForkOnce is sendOrFork for a call with a key, whose fork has an id that every gateway derives.
//
// The call is stored in only one of the two sessions. An append to the parent checks first that the fork does
// not exist. One to the fork waits until no append to the parent that passed that check can still succeed.
func (g *gateway) sendOrForkOnce(parent *bus.Session, in *httpRequest, req bus.Request) (*bus.Call, error) {
	childID := derivedID("child of "+in.session, in.key)
	call, refused := parent.SendOnTerms(g.life, req, control.Terms{Check: func() error {
		child, err := g.lookUp(childID, req.ID)
		if child.exists {
			return errForked
		}
		return err
	}})
	if refused == nil {
		return call, nil
	}
	child, err := g.lookUp(childID, req.ID)
	switch {
	case err != nil:
		return nil, err
	case child.hasCall:
		return g.sendIn(childID, in, req)
	case !child.exists && !errors.Is(refused, bus.ErrBusy):
		return nil, refused
	case !child.exists:
		if _, err := g.forkFor(parent, childID, req); err != nil {
			if raced, _ := g.lookUp(childID, req.ID); !raced.exists {
				return nil, err
			}
		}
	}
	switch inParent, err := g.fence(in.session, childID, req.ID); {
	case err != nil:
		return nil, err
	case inParent:
		return parent.Send(g.life, req)
	default:
		return g.sendIn(childID, in, req)
	}
}

// fence makes every append fail that was decided on an earlier, idle state of the parent, and reports whether the parent has the call.
// A parent that is busy has moved on already. An idle one gets an event that says where the call went.
func (g *gateway) fence(parent, child, callID string) (hasCall bool, err error) {
	note, err := events.NewCustom("gateway/forked", map[string]string{"callId": callID, "session": child})
	if err == nil {
		_, err = g.lookUp(parent, callID) // Update alone may decide on a cached state
	}
	if err != nil {
		return false, err
	}
	_, err = g.j.Update(g.life, parent, func(state *events.State) ([]events.Event, error) {
		_, hasCall = state.FindCall(callID)
		if hasCall || state.Call != nil || state.Header == nil || state.Pruned {
			return nil, nil
		}
		return journal.Data(note), nil
	})
	return hasCall, err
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

type sessionStatus struct{ exists, hasCall bool }

func (g *gateway) lookUp(session, callID string) (status sessionStatus, err error) {
	err = g.j.View(g.life, session, func(state *events.State) {
		status.exists = state.Header != nil || state.Pruned
		_, status.hasCall = state.FindCall(callID)
	})
	return status, err
}

// firstUnfailedAttempt keeps a client that rejoins from being shown, again, an
// attempt that has failed. It returns 0 if the call has ended.
func (g *gateway) firstUnfailedAttempt(call *bus.Call) (attempt int, err error) {
	err = g.j.View(g.life, call.Session().ID(), func(state *events.State) {
		if current := state.Call; current != nil && current.Request.CallID == call.Ref().CallID {
			attempt = current.LastAttempt().Attempt
			if current.Phase != events.Streaming {
				attempt++
			}
		}
	})
	return attempt, err
}
