package gateway

import (
	"slices"
	"sync"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
)

// The log is its own index of conversations. A session's id is derived from the request that starts it,
// and every later request repeats that one, so any gateway can work out where to look and nothing has
// to be written down. Only a session that could not have that id gets a note, after its first reply.

const (
	// probesAtOnce is how many of a conversation's exchanges are looked up in one round trip.
	probesAtOnce = 8
	// maxProbes bounds the exchanges that are looked up at each end of a conversation.
	maxProbes = 256

	conversationPrefix = "conv-"
)

// conversationID returns the id of the first session that a request starts.
func conversationID(request conversation.Fingerprint) string {
	return conversationPrefix + request.String()
}

// origin is the session that holds the most of a request's conversation. The zero value is none.
type origin struct {
	session string
	conversation.Extension
	joinable bool // the request can be the session's next call
}

// canJoin reports whether a session can take a request that repeats so many of its messages.
func (s *submission) canJoin(state *events.State, repeated int) bool {
	return state.Header != nil && state.Header.Scope == s.scope && !state.Pruned && state.Call == nil && repeated == len(state.History())
}

// examine sets a request against a session. It returns no origin unless the request repeats a reply of it.
func (g *gateway) examine(s *submission, session string) (o origin) {
	err := g.j.View(g.life, session, func(state *events.State) {
		if state.Header == nil || !s.who.owns(state.Header) || state.Header.Scope != s.scope && session != s.session {
			return
		}
		if x := s.client.Extend(state.History(), s.messages); x.Repeated >= s.outline.Exchanges[0].Length {
			o = origin{session, x, s.canJoin(state, x.Repeated)}
		}
	})
	if err != nil {
		g.logger.Warn("a conversation goes on in a new session, since its own cannot be read", "session", session, "error", err)
	}
	return o
}

// findOrigin looks for a request's conversation, but not in the session that the request names.
// inNamed is how many of its messages that session is known to have held.
func (g *gateway) findOrigin(s *submission) (best origin, inNamed int) {
	seen := map[string]bool{"": true, s.session: true}
	consider := func(session string) {
		if !seen[session] && !s.settledBy(best) {
			seen[session] = true
			if o := g.examine(s, session); o.Repeated > best.Repeated || o.Repeated == best.Repeated && o.joinable {
				best = o
			}
		}
	}
	if len(s.outline.Exchanges) > 0 {
		consider(s.continues)
	}
	if best.Repeated > 0 && best.Repeated >= s.outline.Answered() { // a twin of that session would have other private state
		return best, 0
	}
	exchange, session := g.sessions.latest(s.outline.Exchanges)
	if session == s.session {
		inNamed = exchange.Length
	}
	consider(session)
	if s.settledBy(best) {
		return best, inNamed
	}
	exchanges := slices.Clone(s.outline.Exchanges)
	if len(exchanges) > 2*maxProbes {
		exchanges = slices.Delete(exchanges, maxProbes, len(exchanges)-maxProbes)
	}
	slices.Reverse(exchanges)
	for some := range slices.Chunk(exchanges, probesAtOnce) {
		for _, session := range g.probe(some) {
			consider(session)
		}
		if s.settledBy(best) {
			break
		}
	}
	return best, inNamed
}

// settledBy reports whether no other session could be a better origin.
func (s *submission) settledBy(o origin) bool {
	return o.joinable && o.Repeated >= s.outline.Answered()
}

// probe returns the sessions that began with any of the exchanges, among empty strings.
// A lookup that fails finds nothing: at worst the conversation goes on in a new session.
func (g *gateway) probe(exchanges []conversation.Exchange) []string {
	sessions := make([]string, 2*len(exchanges))
	var lookups sync.WaitGroup
	for i, x := range exchanges {
		lookups.Go(func() { sessions[2*i], _ = g.readNote(x.Answered) })
		lookups.Go(func() {
			id := conversationID(x.Asked)
			if outcome, _ := g.j.LastOn(g.life, g.j.Names().Subject(id, events.KindOutcome)); outcome.Position != 0 {
				sessions[2*i+1] = id
			}
		})
	}
	lookups.Wait()
	return sessions
}

// remember lets the client's next request find the session that holds a reply.
func (g *gateway) remember(call *submitted, reply llm.Message) {
	if call.asked == nil {
		return
	}
	answered, session := call.asked.Then(reply), call.Session().ID()
	g.sessions.add(answered, session)
	switch {
	case !call.needsNote:
	case len(reply.ToolCalls()) > 0: // the next request is on its way, and needs the reply's private state
		g.writeNote(answered, session)
	default:
		g.writeNoteLater(answered, session)
	}
}
