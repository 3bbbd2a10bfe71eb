package gateway

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

func (g *gateway) refuseCompaction(w http.ResponseWriter, r *http.Request) {
	g.refuse(w, r, dialect.Refusal(http.StatusNotFound, "remote compaction (/v1/responses/compact) is not supported: have the client summarize its conversation"))
}

func (g *gateway) refuseWebSocket(w http.ResponseWriter, r *http.Request) {
	status := http.StatusMethodNotAllowed
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		status = http.StatusUpgradeRequired
	}
	w.Header().Set("Allow", http.MethodPost)
	g.refuse(w, r, dialect.Refusal(status, "WebSocket mode is not supported: /v1/responses takes POST"))
}

func (g *gateway) createResponse(w http.ResponseWriter, r *http.Request) {
	out, d := g.respond(w), &dialect.Responses{}
	defer out.reserved.Release()
	in, call, err := g.acceptResponse(w, r, d)
	if err != nil {
		out.fail(d, err)
		return
	}
	id := openairesponses.ID{Session: call.Session().ID(), Call: call.Ref().CallID}
	serving, _ := openairesponses.ServingOf(in.Options)
	if serving.Background {
		g.startBackground(out, r, id, in.Stream)
		return
	}
	d.Head = codec.Head{CallID: id.Call, Created: g.createdAt(id), Model: cmp.Or(in.Model, in.route)}
	d.Answering(id, in.Request.Request)
	rl := relay{dialect: d, out: out, route: in.route, head: d.Head}
	if !serving.Unstored {
		credential := in.credential // so that the request's messages can be freed
		rl.answered = func(h codec.Head, a codec.Answer) { g.noteItems(credential, d, h, a) }
	}
	g.deliver(r, &rl, in, call)
}

// acceptResponse is accept for a request that may refer to earlier responses, or outlive its client.
func (g *gateway) acceptResponse(w http.ResponseWriter, r *http.Request, d *dialect.Responses) (*httpRequest, *submitted, error) {
	reserved := memory.Reservation{Limiter: g.requests}
	defer reserved.Release()
	store := &responseStore{
		g: g, ctx: r.Context(), credential: credentialOf(r),
		sessions: map[string]map[string]*loggedResponse{}, items: map[string][]byte{},
	}
	d.Store = store
	in, err := g.readRequest(w, r, d, &reserved)
	d.Store = nil
	if err != nil {
		return nil, nil, err
	}
	in.continues = store.continued
	if serving, _ := openairesponses.ServingOf(in.Options); serving.Background {
		serving.Live = !in.complete
		serving.Apply(&in.Options)
		in.key = cmp.Or(in.key, rand.Text()) // a call with a key ends with neither its client nor its gateway
	}
	call, err := g.submit(in)
	return in, call, err
}

// createdAt returns the time that the log gives a call, so that a response says the same when it is retrieved.
func (g *gateway) createdAt(id openairesponses.ID) int64 {
	var (
		created time.Time
		record  events.CallRecord
	)
	_ = g.j.View(g.life, id.Session, func(state *events.State) { // the clock will do if the log is out of reach
		record, _ = state.FindCall(id.Call)
		if state.Call != nil && state.Call.Request.CallID == id.Call {
			created = time.UnixMilli(state.Call.Timing.RequestedAt)
		}
	})
	if record.Outcome != 0 {
		if r, err := g.j.Record(g.life, record.Request); err == nil {
			request, _ := g.j.Peek(g.life, &r)
			created = request.Time
		}
	}
	return cmp.Or(created, time.Now()).Unix()
}

// aboutResponse returns the handler of a request whose path names a response. serve's error is reported unless it has written anything.
func (g *gateway) aboutResponse(serve func(*response, *http.Request, *loggedResponse) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		out := g.respond(w)
		defer out.reserved.Release()
		l, err := g.readResponse(r.Context(), r.PathValue("id"))
		if err == nil {
			w.Header().Set(headerSession, l.id.Session)
			w.Header().Set(headerCall, l.id.Call)
			err = serve(out, r, l)
		}
		if err != nil {
			out.fail(dialect.OpenAI{}, err)
		}
	}
}

func (g *gateway) getResponse(out *response, r *http.Request, l *loggedResponse) error {
	query := r.URL.Query()
	streamed, err := strconv.ParseBool(cmp.Or(query.Get("stream"), "false"))
	if err != nil {
		return dialect.Refusal(http.StatusBadRequest, "stream: want true or false")
	}
	after, err := strconv.ParseInt(cmp.Or(query.Get("starting_after"), "-1"), 10, 32)
	switch {
	case err != nil || after < -1:
		return dialect.Refusal(http.StatusBadRequest, "starting_after: want an event's sequence_number")
	case !streamed:
		g.sendResponse(out, r, l)
		return nil
	case !l.Background:
		return dialect.Refusal(http.StatusBadRequest, "stream: only a response that was made with background: true can be streamed again")
	default:
		return g.streamBackground(out, r, l, int(after)+1)
	}
}

// sendResponse sends a response as it stands. One that is running has no output, since its attempt may yet fail.
func (g *gateway) sendResponse(out *response, r *http.Request, l *loggedResponse) {
	var body []byte
	switch d := l.newDialect(); {
	case l.message != nil:
		if l.Background {
			g.noteBackground(credentialOf(r), l, d, l.outcome())
		}
		body = d.Reply(l.answer())
	case l.failure != nil && l.failure.Code == llm.CodeAborted:
		body = d.Unanswered(d.Head, openairesponses.Cancelled, nil)
	case l.failure != nil:
		body = d.Unanswered(d.Head, openairesponses.Failed, d.ErrorObject(dialect.ProblemOf(*l.failure)))
	case l.attempted:
		body = d.Unanswered(d.Head, openairesponses.InProgress, nil)
	default:
		body = d.Unanswered(d.Head, openairesponses.Queued, nil)
	}
	out.json(http.StatusOK, body)
}

// cancelResponse waits for the call to end, since an answer that is already complete stands.
func (g *gateway) cancelResponse(out *response, r *http.Request, l *loggedResponse) error {
	if !l.ended() {
		call, err := g.join(r, l.id)
		if err == nil {
			err = call.Cancel(r.Context())
		}
		if err != nil {
			return err
		}
		if outcome, err := call.Wait(r.Context()); err != nil && outcome.Failure == nil {
			return err
		}
		if l, err = g.readResponse(r.Context(), l.id.String()); err != nil {
			return err
		}
	}
	g.sendResponse(out, r, l)
	return nil
}

func (g *gateway) join(r *http.Request, id openairesponses.ID) (*bus.Call, error) {
	session, err := g.client.Session(id.Session, nil)
	if err != nil {
		return nil, err
	}
	return session.Join(r.Context(), id.Call)
}

// The sizes of a page of input items, as OpenAI has them.
const (
	defaultPageItems = "20"
	maxPageItems     = 100
)

type itemList struct {
	Object  string            `json:"object"`
	Data    []json.RawMessage `json:"data"`
	FirstID *string           `json:"first_id"`
	LastID  *string           `json:"last_id"`
	HasMore bool              `json:"has_more"`
}

func (g *gateway) listInputItems(out *response, r *http.Request, l *loggedResponse) error {
	page, err := pageOf(l.newDialect().InputItems(l.request), r.URL.Query())
	if err == nil {
		out.json(http.StatusOK, rawjson.Marshal(page))
	}
	return err
}

func pageOf(items []json.RawMessage, query url.Values) (itemList, error) {
	idOf := func(item json.RawMessage) string { return rawjson.String(rawjson.Member(item, "id")) }
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), defaultPageItems))
	if err != nil || limit < 1 || limit > maxPageItems {
		return itemList{}, dialect.Refusal(http.StatusBadRequest, "limit: want 1 to %d", maxPageItems)
	}
	switch query.Get("order") {
	case "asc":
	case "", "desc":
		slices.Reverse(items)
	default:
		return itemList{}, dialect.Refusal(http.StatusBadRequest, "order: want asc or desc")
	}
	if after := query.Get("after"); after != "" {
		i := slices.IndexFunc(items, func(item json.RawMessage) bool { return idOf(item) == after })
		if i < 0 {
			return itemList{}, dialect.Refusal(http.StatusNotFound, "after: Item with id '%.200s' not found", after)
		}
		items = items[i+1:]
	}
	page := itemList{Object: "list", Data: append([]json.RawMessage{}, items[:min(limit, len(items))]...), HasMore: len(items) > limit}
	if n := len(page.Data); n > 0 {
		page.FirstID, page.LastID = new(idOf(page.Data[0])), new(idOf(page.Data[n-1]))
	}
	return page, nil
}
