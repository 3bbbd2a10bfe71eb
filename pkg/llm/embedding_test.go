package llm_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
	"github.com/llmbus/llmbus/pkg/llm/gemini"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
)

// answering is a provider that sends one body to every request. path follows its address in the base URL.
func answering(t *testing.T, open func(llm.Endpoint) (llm.Adapter, error), path, body string) *provider {
	return serve(t, dialect{new: open}, func(w http.ResponseWriter, _ *http.Request) {
		if strings.HasSuffix(body, "…") {
			w.Header().Set("Content-Length", "1000")
		}
		_, _ = io.WriteString(w, body)
	}, func(e *llm.Endpoint) { e.BaseURL += path })
}

func embedding(inputs ...llm.Block) llm.Request {
	return llm.Request{Model: "e", Messages: []llm.Message{llm.User(inputs...)}, Options: llm.Options{Embed: &llm.EmbedOptions{Dimensions: 2}}}
}

func embed(t *testing.T, a llm.Adapter, req llm.Request) llm.Reply {
	var assembler llm.Assembler
	for chunk := range a.Stream(t.Context(), req) {
		assembler.Push(chunk)
	}
	return assembler.Reply()
}

func wantVectors(t *testing.T, reply llm.Reply, tokens int) {
	t.Helper()
	if failure := reply.Failure(); failure != nil {
		t.Fatal(failure)
	}
	equal(t, "vectors", [][]float32{reply.Content[0].Vector(), reply.Content[1].Vector()}, [][]float32{{1, -2}, {0.1, 0}})
	equal(t, "usage", *reply.Usage, llm.Usage{InputTokens: tokens})
}

func TestEmbeddingsOnTheWire(t *testing.T) {
	t.Parallel()
	p := answering(t, openaichat.New, "/v1", `{"id":"x","model":"e-1","usage":{"prompt_tokens":3},
		"data":[{"index":1,"embedding":[0.1,0]},{"index":0,"embedding":"AACAPwAAAMA="}]}`)
	req := embedding(llm.Text("a"), codec.TokensBlock([]byte("[7, 8]")))
	req.Options.Extra = map[llm.Dialect]json.RawMessage{llm.OpenAIChat: []byte(`{"user":"u","encoding_format":"base64"}`), llm.Gemini: []byte(`{"taskType":"CLUSTERING"}`)}
	reply := embed(t, p, req)
	wantVectors(t, reply, 3)
	equal(t, "the rest", []string{reply.Response.Model, string(reply.Response.Native.JSON)}, []string{"e-1", `{"id":"x"}`})
	equal(t, "request", p.last().URL.Path+p.last().body, `/v1/embeddings{"model":"e","input":["a",[7,8]],"dimensions":2,"user":"u","encoding_format":"base64"}`)

	p = answering(t, gemini.New, "", `{"embeddings":[{"values":[1,-2]},{"values":[0.1,0]}],"usageMetadata":{"promptTokenCount":4}}`)
	req.Messages[0].Content[1] = llm.Text("b")
	wantVectors(t, embed(t, p, req), 4)
	contains(t, p.last().URL.Path+p.last().body, `/v1beta/models/e:batchEmbedContents{"requests":[`,
		`{"taskType":"CLUSTERING","model":"models/e","content":{"parts":[{"text":"b"}]},"outputDimensionality":2}`)
	changes := p.Prepare(req).Changes
	equal(t, "changes", []any{len(changes), changes[0].Field}, []any{1, "options.extra.user"})
}

func TestBrokenEmbeddingsAreFailures(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]llm.Code{
		``:           llm.CodeTransport,
		`{"data":[`:  llm.CodeTransport,
		`{"data":[…`: llm.CodeTransport,
		`<html>`:     llm.CodeMalformed,
		`{"error":{"type":"server_error","message":"oops"}}`: llm.CodeServer,
		`{"data":[]}`:                  llm.CodeEmptyResponse,
		`{"data":7}`:                   llm.CodeMalformed,
		`{"data":[{"embedding":[1]}]}`: llm.CodeMalformed,
		`{"data":[{"embedding":[1]},{"embedding":"AAA="}]}`:                  llm.CodeMalformed,
		`{"data":[{"embedding":[1]},{"index":2,"embedding":[1]}]}`:           llm.CodeMalformed,
		`{"data":[{"index":1,"embedding":[1]},{"index":1,"embedding":[1]}]}`: llm.CodeMalformed,
	} {
		reply := embed(t, answering(t, openairesponses.New, "", body), embedding(llm.Text("a"), llm.Text("b")))
		if failure := reply.Failure(); failure == nil || failure.Code != want || len(reply.Content) > 0 {
			t.Errorf("%s: got %v and %d blocks, want %s", body, failure, len(reply.Content), want)
		}
	}
}

func TestEmbeddingsThatCannotBeSent(t *testing.T) {
	t.Parallel()
	text, badModel := embedding(llm.Text("a")), embedding(llm.Text("a"))
	badModel.Model = "../e"
	for want, reply := range map[string]llm.Reply{
		"dialect has none": embed(t, answering(t, anthropic.New, "", ""), text),
		"not on Vertex":    embed(t, answering(t, gemini.New, "/publishers/google", ""), text),
		"in a URL":         embed(t, answering(t, gemini.New, "", ""), badModel),
		"token ids":        embed(t, answering(t, gemini.New, "", ""), embedding(codec.TokensBlock([]byte("[1]")))),
		`type "image"`:     embed(t, answering(t, openaichat.New, "", ""), embedding(llm.Image("image/png", []byte{1}))),
		"has no content":   embed(t, answering(t, openaichat.New, "", ""), embedding()),
		"is not set":       embed(t, dialect{new: openaichat.New}.open(t, llm.Endpoint{BaseURL: "http://127.0.0.1:1", APIKeyEnv: "LLMBUS_NO_SUCH_KEY"}), text),
	} {
		contains(t, reply.Failure().Message, want)
	}
}

func TestCountTokens(t *testing.T) {
	t.Parallel()
	req := hello
	req.System, req.Options.MaxTokens = "brief", 5
	for _, tt := range []struct {
		open             func(llm.Endpoint) (llm.Adapter, error)
		base, path, body string
	}{
		{anthropic.New, "", "/v1/messages/count_tokens", `{"model":"m","system":`},
		{anthropic.New, "/publishers/anthropic", "/models/count-tokens:rawPredict", `"model":"m"`},
		{openairesponses.New, "/v1", "/responses/input_tokens", `{"model":"m",`},
		{gemini.New, "/v1beta", "/models/m:countTokens", `"model":"models/m"}}`},
		{gemini.New, "/publishers/google", "/models/m:countTokens", `{"contents":`},
	} {
		p := answering(t, tt.open, tt.base, `{"input_tokens":9,"totalTokens":9}`)
		count, failure := p.CountTokens(t.Context(), req)
		if failure != nil || count.InputTokens != 9 || strings.Contains(p.last().body, "_tokens") || strings.Contains(p.last().body, "stream") {
			t.Fatalf("%s: got %d, %v for %s", tt.path, count.InputTokens, failure, p.last().body)
		}
		equal(t, "path", p.last().URL.Path, tt.base+tt.path)
		contains(t, p.last().body, tt.body, "brief", "hello")
	}
	_, failure := answering(t, openaichat.New, "", "").CountTokens(t.Context(), req)
	contains(t, failure.Unsupported, "count_tokens")
	_, failure = answering(t, anthropic.New, "", `{"id":1}`).CountTokens(t.Context(), req)
	contains(t, failure.Message, "no input_tokens")
	_, failure = answering(t, anthropic.New, "", "").CountTokens(t.Context(), llm.Request{})
	contains(t, failure.Message, "messages")
}
