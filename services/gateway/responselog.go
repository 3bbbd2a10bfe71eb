package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// loggedResponse is a call of the Responses API, as its session's log has it.
type loggedResponse struct {
	openairesponses.Serving
	id      openairesponses.ID
	created int64  // Unix seconds
	route   string // that the client named
	request llm.Request
	// asked is the conversation of a background response, if it is in a session that the gateway began.
	asked *conversation.Fingerprint

	attempted bool
	message   *events.Message // its answer
	failure   *llm.Failure
}

func (l *loggedResponse) ended() bool { return l.message != nil || l.failure != nil }

// newDialect returns the writer of the response.
func (l *loggedResponse) newDialect() *dialect.Responses {
	d := &dialect.Responses{Head: codec.Head{CallID: l.id.Call, Created: l.created, Model: cmp.Or(l.request.Model, l.route)}}
	d.Answering(l.id, l.request)
	return d
}

// headOf returns the head of what an attempt says.
func (l *loggedResponse) headOf(route, member, model string) codec.Head {
	return codec.Head{CallID: l.id.Call, Created: l.created, Model: model, Elsewhere: route != l.route || member != ""}
}

// outcome returns how the response ended.
func (l *loggedResponse) outcome() bus.Outcome {
	m := l.message
	if m == nil {
		return bus.Outcome{Failure: l.failure}
	}
	return bus.Outcome{Route: m.Route, Model: m.Model, Member: m.Member, Message: &m.Message, Finish: &m.Finish, Usage: m.Usage, Response: m.Response}
}

func (l *loggedResponse) answer() (codec.Head, codec.Answer) {
	return l.headOf(l.message.Route, l.message.Member, l.message.Model), answerOf(l.outcome())
}

// readResponses returns the responses of a session by call id, which are none if it does not exist or is another client's.
// Only the one with the call id whole has its request's messages, and reading stops at its end.
func (g *gateway) readResponses(ctx context.Context, session, whole string) (map[string]*loggedResponse, error) {
	responses := map[string]*loggedResponse{}
	if events.ValidateID("session", session) != nil {
		return responses, nil //nolint:nilerr // no session has such an id
	}
	var state events.State
	current := &loggedResponse{}
	for e, err := range sessionlog.Read(ctx, g.j, session) {
		if err == nil {
			err = state.Apply(e)
		}
		switch {
		case errors.Is(err, events.ErrBreach):
			continue
		case errors.Is(err, bus.ErrNoSession):
			return responses, nil
		case err != nil:
			return nil, err
		}
		switch d := e.Data.(type) {
		case *events.Header:
			if !PrincipalOf(ctx).Sees(d) {
				return responses, nil
			}
		case *events.Request:
			current = &loggedResponse{id: openairesponses.ID{Session: session, Call: d.CallID}, created: e.Time.Unix(), route: d.Route}
			current.request = state.RequestParts()
			current.request.Messages = nil
			if d.CallID == whole {
				current.request = state.ProviderRequest()
			}
			serving, isResponse := openairesponses.ServingOf(d.Options)
			current.Serving = serving
			if d.CallID == whole && serving.Background {
				current.asked = fingerprintIn(state.Header, current.request.Messages)
			}
			if _, own := state.FindCall(d.CallID); own && isResponse && (!serving.Unstored || serving.Background) {
				responses[d.CallID] = current
			}
		case *events.Attempt:
			current.attempted = true
		case *events.Message:
			current.message = d
		case *events.Failed:
			current.failure = &d.Failure
		}
		if current.ended() && responses[whole] == current {
			break
		}
	}
	return responses, nil
}

// fingerprintIn returns nil for a session that no conversation continues.
func fingerprintIn(h *events.Header, messages []llm.Message) *conversation.Fingerprint {
	scope, valid := conversation.ParseFingerprint(h.Scope)
	if !valid {
		return nil
	}
	return new(conversation.OutlineOf(scope, messages).Whole)
}

// readResponse returns a response with its request's messages.
func (g *gateway) readResponse(ctx context.Context, text string) (*loggedResponse, error) {
	if id, valid := openairesponses.ParseID(text); valid {
		responses, err := g.readResponses(ctx, id.Session, id.Call)
		if found := responses[id.Call]; found != nil || err != nil {
			return found, err
		}
	}
	return nil, dialect.Refusal(http.StatusNotFound, "Response with id '%.200s' not found: it is unknown, deleted, or was made with store: false", text)
}

// responseStore is the openairesponses.Store of one request. It reads each session once, however many of its items are named.
type responseStore struct {
	g          *gateway
	ctx        context.Context //nolint:containedctx // the request's, which this does not outlive
	credential string
	continued  string // the session of the previous response
	sessions   map[string]map[string]*loggedResponse
	items      map[string][]byte
	resolved   int // bytes
}

func (s *responseStore) Conversation(id string) (llm.Request, error) {
	l, err := s.g.readResponse(s.ctx, id)
	switch p := problemOrNil(err); {
	case p != nil && p.Status != http.StatusNotFound:
		return llm.Request{}, p
	case p != nil, l.Unstored:
		p = dialect.Refusal(http.StatusNotFound, "Previous response with id '%.200s' not found: it is unknown, deleted, or was made with store: false", id)
		p.Code, p.Param = "previous_response_not_found", "previous_response_id"
		return llm.Request{}, p
	case l.message == nil:
		return llm.Request{}, errors.New("that response has no answer to continue: it is still running, or has failed")
	}
	s.continued = l.id.Session
	if reply := l.message.Message; len(reply.Content) > 0 {
		l.request.Messages = append(slices.Clip(l.request.Messages), reply)
	}
	return l.request, nil
}

func problemOrNil(err error) *dialect.Problem {
	if err == nil {
		return nil
	}
	return new(problemOf(err))
}

func (s *responseStore) Item(id string) ([]byte, error) {
	item, err := s.find(id)
	if err != nil {
		return nil, problemOrNil(err)
	}
	// A few bytes can name a large item any number of times.
	s.resolved += len(item)
	switch {
	case item == nil:
		p := dialect.Refusal(http.StatusNotFound, "Item with id '%.200s' not found: it is unknown, deleted, or was made with store: false", id)
		p.Param = "input"
		return nil, p
	case s.resolved > llm.MaxRequestBytes:
		return nil, bodyRefusal(&http.MaxBytesError{})
	default:
		return item, nil
	}
}

// find returns nil for an item that is unknown. An id that llmbus made names its response, and a provider's id has a note that gives such an id.
func (s *responseStore) find(itemID string) (_ []byte, err error) {
	if _, ours := openairesponses.ResponseOf(itemID); !ours {
		if itemID, err = s.g.readNote(itemNote(s.credential, itemID)); err != nil {
			return nil, err
		}
	}
	if s.items[itemID] == nil {
		err = s.loadItemsAround(itemID)
	}
	return s.items[itemID], err
}

// loadItemsAround adds the items of the response that has one.
func (s *responseStore) loadItemsAround(itemID string) error {
	id, _ := openairesponses.ResponseOf(itemID)
	if s.sessions[id.Session] == nil {
		responses, err := s.g.readResponses(s.ctx, id.Session, "")
		if err != nil {
			return err
		}
		s.sessions[id.Session] = responses
	}
	l := s.sessions[id.Session][id.Call]
	if l == nil || l.Unstored {
		return nil
	}
	if l.message != nil {
		maps.Copy(s.items, l.newDialect().ReferableItems(l.answer()))
	}
	if s.items[itemID] != nil {
		return nil
	}
	l, err := s.g.readResponse(s.ctx, id.String())
	if err != nil {
		return err
	}
	for _, item := range l.newDialect().InputItems(l.request) {
		s.items[rawjson.String(rawjson.Member(item, "id"))] = item
	}
	return nil
}

// itemNote is each client's own, since some servers give the same id twice.
func itemNote(credential, itemID string) conversation.Fingerprint {
	return conversation.Scope("item", credential, itemID)
}

// noteItems lets a client refer to the items that have their provider's ids. It must return before the client hears that the answer is whole.
func (g *gateway) noteItems(credential string, d *dialect.Responses, h codec.Head, a codec.Answer) {
	const atOnce = 8
	var writes errgroup.Group
	writes.SetLimit(atOnce)
	for theirs, ours := range d.ProviderIDs(h, a) {
		writes.Go(func() error {
			g.writeNote(itemNote(credential, theirs), ours)
			return nil
		})
	}
	_ = writes.Wait() // writeNote logs its own failures
}
