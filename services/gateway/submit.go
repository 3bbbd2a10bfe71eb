package gateway

import (
	"errors"
	"maps"
	"slices"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
)

// errElsewhere refuses a call to a session that should not take it, though another will.
var errElsewhere = errors.New("the call belongs in another session")

// goesElsewhere reports whether a session's refusal sends the call to another. Only a session that the client named is worth an error when pruned.
func (s *submission) goesElsewhere(session string, refusal error) bool {
	return errors.Is(refusal, errElsewhere) || errors.Is(refusal, bus.ErrBusy) || errors.Is(refusal, bus.ErrPruned) && session != s.session
}

// submitted is a call that is stored.
type submitted struct {
	*bus.Call
	liveFrom int // the first attempt to show as it streams; 0 for none

	asked     *conversation.Fingerprint // nil if the call is no part of a conversation
	needsNote bool                      // the call began a session whose id is not derived from it
	// mayBeOneShot says that nothing suggests another call in the session.
	mayBeOneShot bool
}

// submission is a request on its way into a session.
type submission struct {
	*httpRequest
	request  bus.Request   // with the messages as the client sent them, since that is what a key is bound to
	messages []llm.Message // as a history holds them
	scope    string
	outline  conversation.Outline
}

func (in *httpRequest) busRequest() bus.Request {
	req := bus.Request{
		Route: in.route, Model: in.Model, System: in.System, SystemBlocks: in.SystemBlocks, Messages: in.Messages, Tools: in.Tools, Options: in.Options,
		Labels: in.labels, Traceparent: in.traceparent, NoWait: true,
	}
	if in.key != "" {
		req.ID = derivedID("call", in.key)
	}
	return req
}

func newSubmission(in *httpRequest) *submission {
	s := &submission{httpRequest: in, messages: events.SplitResults(in.Messages), request: in.busRequest()}
	s.client.HasTools = len(in.Tools) > 0
	parts := []string{in.credential, in.session}
	for _, name := range slices.Sorted(maps.Keys(in.labels)) {
		parts = append(parts, name, in.labels[name])
	}
	scope := conversation.Scope(parts...)
	s.scope, s.outline = scope.String(), conversation.OutlineOf(scope, s.messages)
	return s
}

// submit stores a call, or joins the one that has its key. A client that leaves
// meanwhile does not interrupt that, or its call could never be cancelled.
func (g *gateway) submit(in *httpRequest) (call *submitted, err error) {
	s := newSubmission(in)
	switch {
	case in.key != "" && in.session != "":
		call, err = g.sendKeyedNamed(s)
	case in.key != "":
		call, err = g.sendKeyed(s)
	case in.session != "":
		call, err = g.sendNamed(s)
	default:
		found, _ := g.findOrigin(s)
		call, err = g.joinOrStart(s, found, s.childOf(found.session))
	}
	if err != nil {
		return nil, keyRefusal(err)
	}
	call.asked = new(s.outline.Whole)
	call.mayBeOneShot = in.key == "" && in.session == "" && len(s.outline.Exchanges) == 0
	if !in.complete {
		call.liveFrom = 1
		if in.key != "" {
			call.liveFrom, err = g.firstUnfailedAttempt(call.Call)
		}
	}
	return call, err
}

// sendIn makes the call in one session. A call with no key ends with this process, since no client can rejoin it.
func (g *gateway) sendIn(id string, s *submission, terms control.Terms) (*submitted, error) {
	session, err := g.client.Session(id, s.labels)
	if err != nil {
		return nil, err
	}
	if s.key == "" {
		terms.Gateway = g.owner.ID
	}
	open := terms.Open
	terms.ChunksOnly = true
	terms.Admit, terms.Open = s.who.mayAppend, func(h *events.Header) {
		if open != nil {
			open(h)
		}
		h.Client = s.who.Client()
		if h.ParentSession != session.ID() {
			h.RootSession = g.rootAbove(h.ParentSession)
		}
	}
	call, err := session.SendOnTerms(g.life, s.request, terms)
	return &submitted{Call: call}, err
}

// rootAbove returns the RootSession of a child of parent. A parent that cannot be read is taken for the root.
func (g *gateway) rootAbove(parent string) string {
	header, _ := headerOf(g.life, g.j, parent)
	return header.RootAbove()
}

// joinOrStart makes a call with no key in its origin, if that can take it, or else in a new session.
func (g *gateway) joinOrStart(s *submission, found origin, as opening) (*submitted, error) {
	if found.joinable {
		if call, err := g.sendIn(found.session, s, s.joining()); !s.goesElsewhere(found.session, err) {
			return call, err
		}
	}
	if g.sessions.open(s.outline.Whole) {
		id := conversationID(s.outline.Whole)
		g.j.ExpectNew(id)
		if call, err := g.sendIn(id, s, s.starting(found, as, true)); !s.goesElsewhere(id, err) {
			return call, err
		}
	}
	call, err := g.sendIn(g.j.NewSession(), s, s.starting(found, as, true))
	if err == nil {
		call.needsNote = true
	}
	return call, err
}

// joining returns the terms on which a request continues an unnamed session.
func (s *submission) joining() control.Terms {
	return control.Terms{Complete: func(state *events.State, sub *events.Submission) error {
		x := s.client.Extend(state.History(), s.messages)
		if !s.canJoin(state, x.Repeated) {
			return errElsewhere
		}
		sub.Messages, sub.Amend, sub.Revisions = x.Messages[x.Repeated:], true, x.Revisions
		return nil
	}}
}

// opening is what the header of a session that the gateway starts says.
type opening struct {
	scope, parent string
	labels        events.Labels
}

func (o opening) fill(h *events.Header) {
	h.Scope, h.ParentSession, h.Labels = o.scope, o.parent, o.labels
}

func (s *submission) childOf(parent string) opening { return opening{s.scope, parent, s.labels} }

// starting returns the terms on which a request is a session's first. With mustBeNew, one that exists refuses it.
func (s *submission) starting(found origin, as opening, mustBeNew bool) control.Terms {
	return control.Terms{Open: as.fill, Complete: func(state *events.State, sub *events.Submission) error {
		if mustBeNew && state.Header != nil {
			return errElsewhere
		}
		sub.Messages, sub.Amend, sub.Keep = s.restoredFrom(found), true, new(0)
		return nil
	}}
}

// restoredFrom returns the request's messages with the private state that its origin holds.
func (s *submission) restoredFrom(found origin) []llm.Message {
	if found.session == "" {
		return s.messages
	}
	return found.Messages
}

// replacing returns the terms on which messages become the history of a named session, whatever it held.
func (s *submission) replacing(messages []llm.Message) control.Terms {
	return control.Terms{Complete: func(state *events.State, sub *events.Submission) error {
		keep, rest := s.client.Reconcile(state.History(), messages)
		sub.Messages, sub.Keep = rest, &keep
		return nil
	}}
}

// sendNamed makes a call with no key in the named session. It goes to a child if that session is busy, or
// if several conversations take turns in it: each would replace the last, and be stored again every time.
func (g *gateway) sendNamed(s *submission) (*submitted, error) {
	var (
		history []llm.Message
		keep    int
		child   = s.childOf(s.session)
	)
	call, err := g.sendIn(s.session, s, control.Terms{Complete: func(state *events.State, sub *events.Submission) error {
		history = state.History()
		if state.Header != nil {
			child.labels = state.Header.Labels
		}
		keep, sub.Messages = s.client.Reconcile(history, s.messages)
		sub.Keep = &keep
		if slices.ContainsFunc(sub.Messages, func(m llm.Message) bool { return m.Role == llm.RoleAssistant }) {
			return errElsewhere // a child may have made that reply
		}
		return nil
	}})
	if !s.goesElsewhere(s.session, err) {
		return call, err
	}
	here := origin{session: s.session, Extension: s.client.Extend(history, s.messages)}
	found, inNamed := origin{}, 0
	if here.Repeated < s.outline.Answered() || errors.Is(err, bus.ErrBusy) {
		found, inNamed = g.findOrigin(s)
	}
	ownsSession, wasReplaced := 2*here.Repeated >= len(history), inNamed > here.Repeated
	if ownsSession || !found.joinable && !wasReplaced {
		if call, err := g.sendIn(s.session, s, s.replacing(s.restoredFrom(found))); !s.goesElsewhere(s.session, err) {
			return call, err
		}
	}
	if here.Repeated > found.Repeated || found.session == "" {
		found = here
	}
	return g.joinOrStart(s, found, child)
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
