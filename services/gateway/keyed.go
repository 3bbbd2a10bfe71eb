package gateway

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// A call with an Idempotency-Key is stored in one of two sessions, which every gateway agrees on: the one that it
// continues, or else the key's own. The first is named by the client, or in a note that the first gateway writes.

const derivedPrefix = "key-"

// derivedID gives every gateway the same id for the same key, and keeps the key itself out of the log.
func derivedID(purpose, key string) string {
	sum := sha256.Sum256([]byte(purpose + " " + key))
	return derivedPrefix + hex.EncodeToString(sum[:16])
}

// keyRefusal words the error of a key that has been used for another request, and passes on any other.
func keyRefusal(err error) error {
	if errors.Is(err, bus.ErrIDReused) {
		return dialect.Refusal(http.StatusUnprocessableEntity, "this %s was already used for a different request", headerIdempotency)
	}
	return err
}

// sendKeyed makes a call that has a key and names no session.
func (g *gateway) sendKeyed(s *submission) (call *submitted, err error) {
	own, note := derivedID("session", s.key), conversation.Scope("key", s.credential, s.key)
	if len(s.outline.Exchanges) == 0 {
		call, err = g.startKeyed(s, own, note)
	} else {
		call, err = g.continueKeyed(s, own, note)
	}
	if err == nil {
		call.needsNote = call.Session().ID() == own
	}
	return call, err
}

// startKeyed makes a call that continues nothing. The key's note is read while its session is, and so adds no wait.
func (g *gateway) startKeyed(s *submission, own string, note conversation.Fingerprint) (*submitted, error) {
	check := sync.OnceValue(func() error {
		noted, err := g.readNote(note)
		if noted == "" || noted == own {
			return err
		}
		status, err := g.lookUp(noted, s.request.ID)
		if status.hasCall {
			return bus.ErrIDReused
		}
		return err
	})
	g.running.Go(func() { _ = check() }) // its result is kept
	terms := s.starting(origin{}, s.childOf(""), false)
	terms.Check = check
	return g.sendIn(own, s, terms)
}

func (g *gateway) continueKeyed(s *submission, own string, note conversation.Fingerprint) (*submitted, error) {
	status, err := g.lookUp(own, s.request.ID)
	if err != nil {
		return nil, err
	}
	if status.hasCall || status.pruned {
		return g.sendIn(own, s, control.Terms{})
	}
	found, _ := g.findOrigin(s)
	choice := own
	if found.joinable {
		choice = found.session
	}
	// An earlier request with this key has the last word.
	if choice, err = g.claimNote(note, choice); err != nil {
		return nil, err
	}
	child := keyedChild{own, found, s.childOf(found.session)}
	if choice == "" || choice == own {
		return g.sendInChild(s, child)
	}
	return g.sendOnce(s, choice, s.joining(), child)
}

// sendKeyedNamed makes a call that has a key in the named session or, if that is busy, in a child.
func (g *gateway) sendKeyedNamed(s *submission) (*submitted, error) {
	if err := events.ValidateID("session", s.session); err != nil {
		return nil, dialect.Refusal(http.StatusBadRequest, "%v", err)
	}
	var found origin
	if len(s.outline.Exchanges) > 0 {
		found = g.examine(s, s.session)
	}
	if found.Repeated < s.outline.Answered() {
		if other, _ := g.findOrigin(s); other.Repeated > found.Repeated {
			found = other
		}
	}
	child := keyedChild{derivedID("child of "+s.session, s.key), found, s.childOf(s.session)}
	terms := s.replacing(s.messages)
	if found.session != s.session {
		terms = s.replacing(s.restoredFrom(found))
	}
	call, err := g.sendOnce(s, s.session, terms, child)
	if err == nil {
		call.needsNote = call.Session().ID() == child.id
	}
	return call, err
}

// keyedChild is the key's own session, which takes a call that its parent cannot.
type keyedChild struct {
	id    string
	found origin
	opening
}

func (g *gateway) sendInChild(s *submission, child keyedChild) (*submitted, error) {
	return g.sendIn(child.id, s, s.starting(child.found, child.opening, false))
}

// sendOnce stores a call in only one of a parent and its child, however many gateways try.
//
// An append to the parent checks first that the child does not exist. One to the
// child waits until no append to the parent that passed that check can still succeed.
func (g *gateway) sendOnce(s *submission, parent string, terms control.Terms, child keyedChild) (*submitted, error) {
	terms.Check = func() error {
		status, err := g.lookUp(child.id, s.request.ID)
		if status.exists {
			return errElsewhere
		}
		return err
	}
	call, refused := g.sendIn(parent, s, terms)
	if refused == nil {
		return call, nil
	}
	status, err := g.lookUp(child.id, s.request.ID)
	switch {
	case err != nil:
		return nil, err
	case status.hasCall:
		return g.sendInChild(s, child)
	case !status.exists && !s.goesElsewhere(parent, refused):
		return nil, refused
	case !status.exists:
		if err := g.create(s, parent, child); err != nil {
			return nil, err
		}
	}
	switch inParent, err := g.fence(parent, child.id, s.request.ID); {
	case err != nil:
		return nil, err
	case inParent:
		return g.sendIn(parent, s, control.Terms{})
	default:
		return g.sendInChild(s, child)
	}
}

// create stores a child's header, unless the child would refuse the request: that would leave it empty.
func (g *gateway) create(s *submission, parent string, child keyedChild) error {
	_, invalid := new(events.State).Submit(events.Submission{Messages: s.restoredFrom(child.found), Amend: true})
	if err := cmp.Or(invalid, s.labels.Validate()); err != nil {
		return dialect.Refusal(http.StatusBadRequest, "%v", err)
	}
	status, err := g.lookUp(parent, s.request.ID)
	if err != nil {
		return err
	}
	if parent == s.session && status.client == s.who.Client() {
		child.labels = status.labels
	}
	root := g.rootAbove(child.parent)
	_, err = g.j.Update(g.life, child.id, func(state *events.State) ([]events.Event, error) {
		if state.Header != nil || state.Pruned {
			return nil, nil
		}
		now := time.Now()
		header := &events.Header{Version: events.FormatVersion, ID: child.id, CreatedAt: now.UnixMilli(), Client: s.who.Client(), RootSession: root}
		child.fill(header)
		return []events.Event{{Time: now, Data: header}}, nil
	})
	if errors.Is(err, journal.ErrFull) {
		return llm.Failf(llm.CodeStorageFull, "%v", err)
	}
	return err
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

type sessionStatus struct {
	exists, pruned, hasCall bool
	labels                  events.Labels
	client                  string
}

func (g *gateway) lookUp(session, callID string) (status sessionStatus, err error) {
	err = g.j.View(g.life, session, func(state *events.State) {
		status.exists, status.pruned = state.Header != nil || state.Pruned, state.Pruned
		_, status.hasCall = state.FindCall(callID)
		if state.Header != nil {
			status.labels, status.client = state.Header.Labels, state.Header.Client
		}
	})
	return status, err
}
