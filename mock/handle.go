package mock

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// maxBody is the largest request that the mock reads.
const maxBody = 256 << 20

// call is what the mock needs to know of a request.
type call struct {
	Model         string `json:"model"`
	Stream        bool   `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

// rejection is the answer to a request on which no behaviour is played.
type rejection struct {
	status int
	reason string
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" {
		fmt.Fprintln(w, "ok")
		return
	}
	x := &exchange{wire: wire{ctx: r.Context(), response: w}, server: s, request: r}
	x.facts = Request{Path: r.URL.Path, Header: r.Header, Received: time.Now()}
	rejected, next, ok := s.admit(x, x.read())
	if !ok {
		panic(http.ErrAbortHandler) // closing
	}
	defer s.running.Done()

	if s.port.refusing() {
		w.Header().Set("Connection", "close") // or the client would try this connection, not the port
	}
	switch {
	case rejected != nil:
		x.reject(*rejected)
	case x.endpoint == countEndpoint:
		x.count()
	default:
		x.play()
	}
	s.conclude(x)
	if next != nil {
		s.mu.Lock()
		s.startClock(next)
		s.mu.Unlock()
	}
	if x.facts.Ending != Completed {
		panic(http.ErrAbortHandler) // net/http must not add a clean end
	}
}

// read takes in the request, and says why if it is nothing that the mock serves.
func (x *exchange) read() *rejection {
	r := x.request
	dialect, endpoint, pathModel := route(r.URL.Path)
	x.endpoint, x.facts.Dialect, x.dialect = endpoint, dialect, dialects[cmp.Or(dialect, OpenAIChat)]
	switch {
	case dialect == "":
		return &rejection{http.StatusNotFound,
			"unknown path: want one that ends in /chat/completions, /responses, /messages, /embeddings or /models/MODEL:streamGenerateContent"}
	case r.Method != http.MethodPost:
		x.response.Header().Set("Allow", http.MethodPost)
		return &rejection{http.StatusMethodNotAllowed, "want a POST"}
	}

	var body bytes.Buffer
	_, err := body.ReadFrom(http.MaxBytesReader(x.response, r.Body, maxBody))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return &rejection{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is over %d MiB", maxBody>>20)}
	}
	x.facts.Body, x.facts.BodyBytes = body.Bytes(), body.Len()
	if err == nil {
		err = json.Unmarshal(body.Bytes(), &x.call)
	}
	if err == nil && x.endpoint == embedEndpoint {
		x.embedCall, err = readEmbedCall(body.Bytes())
	}
	if err != nil {
		return &rejection{http.StatusBadRequest, "cannot read the body as a JSON request: " + err.Error()}
	}

	hint := `set "stream": true`
	if dialect == Gemini {
		hint = "call :streamGenerateContent?alt=sse"
		x.call.Model, x.call.Stream = pathModel, streamsAsGemini(r.URL)
	}
	x.facts.Model = x.call.Model
	if !x.call.Stream && endpoint == streamEndpoint {
		return &rejection{http.StatusBadRequest, "only streamed replies are served: " + hint}
	}
	return nil
}

// admit numbers the request and, unless it is already rejected or only counts tokens, spends a step on it.
// It returns the outage that follows the step, if any, and reports false if the server is closing.
func (s *Server) admit(x *exchange, rejected *rejection) (_ *rejection, next *outage, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return nil, nil, false
	}
	s.running.Add(1)
	s.arrived++
	x.facts.Number = s.arrived
	token := fmt.Sprintf("%s%08d", s.nonce, s.arrived)
	x.facts.ID = "req_" + token

	if rejected == nil && x.endpoint != countEndpoint {
		from := s.scriptFor(x.call.Model, x.facts.Body)
		var err error
		if x.step, x.facts.Random, err = from.take(); err != nil {
			rejected = &rejection{http.StatusBadRequest, err.Error()}
		} else {
			x.plan(token)
		}
		next = s.beginOutage(from)
	}
	if rejected != nil {
		x.facts.Error = rejected.reason
	}
	s.journal.put(x.facts)
	return rejected, next, true
}

func (s *Server) conclude(x *exchange) {
	switch {
	case x.facts.Ending != "":
	case !x.broken:
		x.facts.Ending = Completed
	case s.life.Err() != nil:
		x.facts.Ending = ServerClosed
	default:
		x.facts.Ending = ClientHungUp
	}
	x.facts.Ended = time.Now()
	if s.config.OnRequest != nil {
		s.report.Lock()
		defer s.report.Unlock()
		s.config.OnRequest(x.facts)
	}
	s.journal.put(x.facts)
}
