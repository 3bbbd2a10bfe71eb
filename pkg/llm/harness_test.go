package llm_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// skipIfShort marks a test that only decodes much data, in which the race detector has nothing to find.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("decodes much data")
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testKey = "sk-test-0123456789abcdef"

var hello = llm.Request{Model: "m", Messages: []llm.Message{llm.User(llm.Text("hello"))}}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.500q lacks %q", text, part)
		}
	}
}

func parse[T any](t testing.TB, data []byte) T {
	t.Helper()
	var v T
	if err := json.Unmarshal(data, &v); err != nil {
		t.Fatalf("%v in %.500s", err, data)
	}
	return v
}

func (d dialect) open(t testing.TB, e llm.Endpoint) *wire.Adapter {
	t.Helper()
	adapter, err := d.new(e)
	if err != nil {
		t.Fatal(err)
	}
	a := adapter.(*wire.Adapter)
	t.Cleanup(a.CloseIdleConnections)
	return a
}

// provider is an adapter and whatever stands in for its provider.
type provider struct {
	*wire.Adapter
	url      string
	mu       sync.Mutex
	requests []received
}

type received struct {
	*http.Request
	body string
}

func (p *provider) record(r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, received{r, string(body)})
}

func (p *provider) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.requests)
}

func (p *provider) last() received {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests[len(p.requests)-1]
}

func (p *provider) ask(t testing.TB, req llm.Request) result {
	t.Helper()
	return collect(t.Context(), t, p, req)
}

// serve puts a real server on loopback behind an adapter.
func serve(t testing.TB, d dialect, handler http.HandlerFunc, adjust ...func(*llm.Endpoint)) *provider {
	p := &provider{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.record(r)
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	e := llm.Endpoint{BaseURL: server.URL, APIKey: testKey}
	for _, f := range adjust {
		f(&e)
	}
	p.Adapter, p.url = d.open(t, e), server.URL
	return p
}

func send(w http.ResponseWriter, text string) {
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func streamOf(stream string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { send(w, stream) }
}

// events frames each JSON text as a server-sent event.
func events(data ...string) string {
	var stream strings.Builder
	for _, d := range data {
		stream.WriteString("data: " + d + "\n\n")
	}
	return stream.String()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inMemory answers every request from memory and opens no socket, for tests
// that choose exactly where the bytes are cut, or that name a vendor's host.
func (d dialect) inMemory(t testing.TB, e llm.Endpoint, body func() io.Reader) *provider {
	p := &provider{Adapter: d.open(t, e)}
	answer := roundTripper(func(r *http.Request) (*http.Response, error) {
		p.record(r)
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(body())}, nil
	})
	p.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }}
	p.Transport.RegisterProtocol("http", answer)
	p.Transport.RegisterProtocol("https", answer)
	return p
}

func (d dialect) answering(t testing.TB, baseURL, stream string) *provider {
	return d.inMemory(t, llm.Endpoint{BaseURL: baseURL, APIKey: testKey}, func() io.Reader { return strings.NewReader(stream) })
}

const nowhere = "http://provider.test"

func (d dialect) read(t testing.TB, stream string) result {
	t.Helper()
	return d.answering(t, nowhere, stream).ask(t, hello)
}

type pieces struct {
	io.Reader
	size func() int
}

func (p pieces) Read(b []byte) (int, error) { return p.Reader.Read(b[:min(len(b), p.size())]) }

func (d dialect) readInPieces(t testing.TB, stream string, size func() int) result {
	t.Helper()
	return d.inMemory(t, llm.Endpoint{BaseURL: nowhere, APIKey: testKey}, func() io.Reader { return pieces{strings.NewReader(stream), size} }).ask(t, hello)
}

// encode returns the body that a fresh instance sends.
func (d dialect) encode(t testing.TB, req llm.Request) string {
	t.Helper()
	return d.sendTo(t, nowhere, req).body
}

func (d dialect) sendTo(t testing.TB, baseURL string, req llm.Request) received {
	t.Helper()
	p := d.answering(t, baseURL, "")
	if got := p.ask(t, req); p.count() == 0 {
		t.Fatalf("nothing was sent: %v", got.Finish.Failure)
	}
	return p.last()
}

// result is one attempt, checked against the adapter's contract.
type result struct {
	llm.Reply
	chunks []llm.Chunk
}

func collect(ctx context.Context, t testing.TB, adapter llm.Adapter, req llm.Request) result {
	t.Helper()
	var r result
	var assembler llm.Assembler
	for c := range adapter.Stream(ctx, req) {
		r.chunks = append(r.chunks, c)
		assembler.Push(c)
	}
	r.Reply = assembler.Reply()
	r.checkContract(t, adapter.Issuer())
	return r
}

func (r result) checkContract(t testing.TB, issuer string) {
	t.Helper()
	var deltas llm.Assembler
	var open []bool
	for i, c := range r.chunks {
		if (c.Type == llm.ChunkFinish) != (i == len(r.chunks)-1) {
			t.Fatalf("chunk %d of %d is a %s: the last chunk, and only that one, is a finish", i, len(r.chunks), c.Type)
		}
		if !utf8.ValidString(c.Text) || !utf8.ValidString(c.ArgumentsDelta) {
			t.Fatalf("chunk %d holds part of a character", i)
		}
		switch c.Type {
		case llm.ChunkUsage, llm.ChunkFinish, llm.ChunkNativeEvent:
			continue
		case llm.ChunkBlockStart:
			equal(t, "a new block's index", c.Index, len(open))
			open = append(open, true)
		}
		if c.Index >= len(open) || !open[c.Index] {
			t.Fatalf("chunk %d, a %s, is outside its block", i, c.Type)
		}
		if c.Type == llm.ChunkBlockEnd {
			open[c.Index] = false
			folded, _ := deltas.Block(c.Index)
			if folded.Text != c.Block.Text || folded.Arguments != c.Block.Arguments || folded.Name != c.Block.Name || folded.Type != c.Block.Type {
				t.Errorf("block %d ends as %.200v, but its deltas make %.200v", c.Index, *c.Block, folded)
			}
		}
		deltas.Push(c)
	}
	if r.Finish == nil {
		t.Fatal("no finish")
	}
	equal(t, "has a failure", r.Finish.Failure != nil, !r.Finish.Succeeded())
	if r.Finish.Succeeded() {
		r.checkSuccess(t, open, issuer)
	}
}

func (r result) checkSuccess(t testing.TB, open []bool, issuer string) {
	t.Helper()
	equal(t, "blocks left open", open, append([]bool(nil), make([]bool, len(open))...))
	calls, ids := r.message().ToolCalls(), map[string]bool{"": true}
	for _, call := range calls {
		if ids[call.ID] || call.Name == "" {
			t.Errorf("call %+v lacks a name or an id of its own", call)
		}
		ids[call.ID] = true
	}
	equal(t, "finishes with tool-calls", r.Finish.Kind == llm.FinishToolCalls, len(calls) > 0 && r.Finish.Kind != llm.FinishPaused)
	if !r.Finish.AllowEmpty && r.Finish.Kind == llm.FinishStop && !slices.ContainsFunc(r.Content, func(b llm.Block) bool { return b.Text != "" || b.Type == llm.BlockNative }) {
		t.Error("an empty reply succeeded")
	}
	if state := r.chunks[len(r.chunks)-1].ReplayState; state != nil && (r.ReplayState == nil || state.Issuer != issuer) {
		t.Errorf("replay state %+v is not stamped, or does not line up with the blocks", state)
	}
}

func (r result) message() llm.Message {
	return llm.Message{Role: llm.RoleAssistant, Content: r.Content, Source: llm.Source{Model: "m", ReplayState: r.ReplayState}}
}

// closedCalls includes those that the assembler drops from a reply that was cut off.
func (r result) closedCalls() []llm.Block {
	var m llm.Message
	for _, c := range r.chunks {
		if c.Type == llm.ChunkBlockEnd {
			m.Content = append(m.Content, *c.Block)
		}
	}
	return m.ToolCalls()
}

var madeUpID = regexp.MustCompile(wire.MadeUpPrefix + `\w+`)

// comparable returns the chunks as JSON, less the random part of ids.
func (r result) comparable() string {
	data, _ := json.Marshal(r.chunks)
	return madeUpID.ReplaceAllString(string(data), "made-up")
}

func (r result) wantFailure(t testing.TB, code llm.Code, inMessage ...string) llm.Failure {
	t.Helper()
	if f := r.Finish.Failure; f == nil || f.Code != code {
		t.Fatalf("finish = %s, %v; want %s", r.Finish.Kind, f, code)
	}
	contains(t, r.Finish.Failure.Message, inMessage...)
	return *r.Finish.Failure
}

func (r result) wantText(t testing.TB, text string) {
	t.Helper()
	if got := r.message().Text(); r.Finish.Kind != llm.FinishStop || got != text {
		t.Fatalf("reply = %.100q, %s, %v; want %.100q and stop", got, r.Finish.Kind, r.Finish.Failure, text)
	}
}

// followUp is the request after a reply to hello, with the reply stored and read back on the way.
func followUp(t testing.TB, first result) llm.Request {
	stored, _ := json.Marshal(first.message())
	reply := parse[llm.Message](t, stored)
	req := llm.Request{Model: hello.Model, Messages: []llm.Message{hello.Messages[0], reply}}
	for _, call := range reply.ToolCalls() {
		req.Messages = append(req.Messages, llm.ToolResult(call.ID, llm.Text("done")))
	}
	if len(req.Messages) == 2 {
		req.Messages = append(req.Messages, llm.User(llm.Text("go on")))
	}
	return req
}

func assistant(content ...llm.Block) llm.Message {
	return llm.Message{Role: llm.RoleAssistant, Content: content}
}

func call(id, name, arguments string) llm.Block {
	return llm.Block{Type: llm.BlockToolCall, ID: id, Name: name, Arguments: arguments}
}

func thought(text string) llm.Block { return llm.Block{Type: llm.BlockReasoning, Text: text} }
