package llm_test

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/pkg/llm"
)

const corpusDir = "../../../shared/corpus"

// eachCapture runs test on every file of the corpus that matches folder/<dialect>/pattern.
func eachCapture(t *testing.T, folder, pattern string, test func(t *testing.T, d dialect, path string)) {
	if _, err := os.Stat(corpusDir); err != nil {
		t.Skip("no corpus at ../shared/corpus")
	}
	for _, d := range dialects {
		paths, _ := filepath.Glob(filepath.Join(corpusDir, folder, string(d.name), pattern))
		if len(paths) == 0 {
			t.Errorf("the corpus has no %s/%s/%s", folder, d.name, pattern)
		}
		for _, path := range paths {
			t.Run(string(d.name)+"/"+filepath.Base(path), func(t *testing.T) { test(t, d, path) })
		}
	}
}

func readFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

type expectedReply struct {
	Text, Reasoning, Finish, WireFinish string
	ToolCalls                           []struct {
		ID           *string
		Name         string
		Arguments    any
		RawArguments *string
	}
	Usage  *struct{ PromptTotal, CacheRead, Output *int }
	Opaque []string
}

func expectedOf(t *testing.T, path string) expectedReply {
	return parse[expectedReply](t, readFile(t, strings.TrimSuffix(path, ".sse")+".expected.json"))
}

func TestCorpusStreams(t *testing.T) {
	eachCapture(t, "streams", "*.sse", func(t *testing.T, d dialect, path string) {
		want := expectedOf(t, path)
		got := d.read(t, string(readFile(t, path)))
		equal(t, "text", got.message().Text(), want.Text)
		equal(t, "reasoning", got.message().Reasoning(), want.Reasoning)

		// The corpus records how the provider stopped. A refusal or an empty stop is still no answer.
		switch {
		case want.WireFinish == "refusal":
			got.wantFailure(t, llm.CodeContentFilter)
		case want.Finish == "stop" && want.Text == "" && want.Reasoning == "":
			got.wantFailure(t, llm.CodeEmptyResponse)
		default:
			equal(t, "finish", string(got.Finish.Kind), want.Finish)
		}

		calls := got.message().ToolCalls()
		if want.Finish == "max-tokens" {
			equal(t, "calls in a cut reply", len(calls), 0)
			calls = got.closedCalls()
		}
		if len(calls) != len(want.ToolCalls) {
			t.Fatalf("calls = %+v, want %+v", calls, want.ToolCalls)
		}
		for i, call := range want.ToolCalls {
			equal(t, "name", calls[i].Name, call.Name)
			if call.ID != nil {
				equal(t, "id", calls[i].ID, *call.ID)
			}
			if call.RawArguments != nil {
				equal(t, "raw arguments", calls[i].Arguments, *call.RawArguments)
			} else {
				equal(t, "arguments", parse[any](t, []byte(calls[i].Arguments)), call.Arguments)
			}
		}

		if want.Usage != nil {
			u := got.Usage
			if u == nil {
				t.Fatal("no usage")
			}
			equalIfGiven(t, "promptTotal", u.InputTokens+u.CacheReadTokens+u.CacheWriteTokens, want.Usage.PromptTotal)
			equalIfGiven(t, "cacheRead", u.CacheReadTokens, want.Usage.CacheRead)
			equalIfGiven(t, "output", u.OutputTokens, want.Usage.Output)
		}
	})
}

func equalIfGiven(t *testing.T, what string, got int, want *int) {
	t.Helper()
	if want != nil {
		equal(t, what, got, *want)
	}
}

func TestCorpusStreamsAtAnySplit(t *testing.T) {
	skipIfShort(t)
	eachCapture(t, "streams", "*.sse", func(t *testing.T, d dialect, path string) {
		stream := string(readFile(t, path))
		whole := d.read(t, stream).comparable()
		// One byte at a time is every split at once.
		for _, size := range []int{1, 7, 1000} {
			if diff := cmp.Diff(whole, d.readInPieces(t, stream, func() int { return size }).comparable()); diff != "" {
				t.Errorf("in pieces of %d bytes (-whole +split):\n%s", size, diff)
			}
		}
	})
}

// A stream that is cut anywhere fails, unless all its content has come.
func TestCorpusStreamsCutShort(t *testing.T) {
	skipIfShort(t)
	eachCapture(t, "streams", "*.sse", func(t *testing.T, d dialect, path string) {
		stream := string(readFile(t, path))
		whole := d.read(t, stream)
		// Nothing tells a STOP that more will follow from the last one.
		if !whole.Finish.Succeeded() || strings.Count(stream, `"finishReason"`) > 1 {
			return
		}
		for cut := 1; cut < len(stream); cut += 1 + (len(stream)-cut)/3 {
			if got := d.read(t, stream[:cut]); got.Finish.Succeeded() {
				equal(t, "text", got.message().Text(), whole.message().Text())
				equal(t, "blocks", len(got.Content), len(whole.Content))
			} else {
				got.wantFailure(t, llm.CodeTransport)
			}
		}
	})
}

func TestCorpusOpaqueStringsGoOnlyToTheirIssuer(t *testing.T) {
	eachCapture(t, "streams", "*.sse", func(t *testing.T, d dialect, path string) {
		home := serve(t, d, streamOf(string(readFile(t, path))))
		first := home.ask(t, hello)
		if !first.Finish.Succeeded() {
			return
		}
		opaque := expectedOf(t, path).Opaque
		next := followUp(t, first)
		for _, other := range dialects {
			body := other.encode(t, next)
			other.checkHistory(t, body)
			for _, s := range opaque {
				if strings.Contains(body, s) {
					t.Errorf("%.20s… went to another %s instance", s, other.name)
				}
			}
		}
		home.ask(t, next)
		body := home.last().body
		d.checkHistory(t, body)
		for _, s := range opaque {
			if !strings.Contains(body, s) {
				t.Errorf("%.20s… did not go back to its issuer", s)
			}
		}
	})
}

func TestCorpusErrors(t *testing.T) {
	eachCapture(t, "errors", "*.json", func(t *testing.T, d dialect, path string) {
		capture := parse[struct {
			Status   int
			Headers  map[string]string
			Body     string
			Expected llm.Failure
		}](t, readFile(t, path))
		failure := serve(t, d, func(w http.ResponseWriter, _ *http.Request) {
			for name, value := range capture.Headers {
				w.Header().Set(name, value)
			}
			w.WriteHeader(capture.Status)
			send(w, capture.Body)
		}).ask(t, hello).wantFailure(t, capture.Expected.Code)
		equal(t, "status", failure.Status, capture.Status)
		equal(t, "retry after", failure.ProviderRetryAfterMs, capture.Expected.ProviderRetryAfterMs)
		if json.Valid([]byte(failure.Message)) {
			t.Errorf("the message is the raw body: %s", failure.Message)
		}
	})
}

// TestCorpusFollowUps has the adapter hear each recorded assistant turn from a
// provider, and then send the history that a real provider once accepted.
func TestCorpusFollowUps(t *testing.T) {
	eachCapture(t, "streams", "*.request.json", func(t *testing.T, d dialect, path string) {
		recorded := string(readFile(t, path))
		request := parse[loose](t, []byte(recorded))
		turns := slices.Concat(request.list("messages"), request.list("input"), request.list("contents"))

		var stream string
		endpoint := llm.Endpoint{BaseURL: nowhere}
		if request["anthropic_version"] != nil {
			endpoint.BaseURL += "/v1/projects/p/locations/l/publishers/anthropic"
		}
		p := d.inMemory(t, endpoint, func() io.Reader { return strings.NewReader(stream) })
		req := llm.Request{Model: "gemini-2.5-flash", Tools: []llm.Tool{{Name: "f", Description: "d"}}}
		var calls []llm.Block
		for entries := d.outline(t, recorded); len(entries) > 0; {
			e, spoken := entries[0], 1
			switch {
			case e.role == "system":
				req.System = e.text
			case e.kind == "result":
				req.Messages, calls = append(req.Messages, llm.ToolResult(calls[0].ID, llm.Text(e.text))), calls[1:]
			case e.role == "user":
				req.Messages = append(req.Messages, llm.User(llm.Text(e.text)))
			default:
				spoken = slices.IndexFunc(entries, func(e entry) bool { return e.role != "assistant" })
				stream = d.replyTo(turns[e.turn : entries[spoken-1].turn+1])
				reply := p.ask(t, hello).message()
				req.Messages, calls = append(req.Messages, reply), reply.ToolCalls()
			}
			entries = entries[spoken:]
		}
		p.ask(t, req)

		sent := p.last().body
		if diff := cmp.Diff(d.outline(t, recorded), d.outline(t, sent), cmp.AllowUnexported(entry{})); diff != "" {
			t.Errorf("history (-recorded +sent):\n%s", diff)
		}
		accepted := fieldPaths("", map[string]any(request))
		for _, field := range fieldPaths("", parse[any](t, []byte(sent))) {
			if !slices.Contains(accepted, field) && !slices.Contains(otherValidFields, field) {
				t.Errorf("we send %s, which the recorded request lacks", field)
			}
		}
	})
}

// otherValidFields are where the vendors' SDKs allow what a recording client did otherwise.
var otherValidFields = []string{
	".stream_options", ".stream_options.include_usage", ".store", ".include",
	".contents.parts.functionResponse.response.output", ".tools.functionDeclarations.parametersJsonSchema",
}

// fieldPaths lists the fields of a request, short of the insides of schemas.
func fieldPaths(prefix string, value any) (paths []string) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			paths = append(paths, fieldPaths(prefix, item)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			paths = append(paths, prefix+"."+key)
			if !strings.HasPrefix(key, "parameters") && key != "input_schema" {
				paths = append(paths, fieldPaths(prefix+"."+key, v[key])...)
			}
		}
	}
	return paths
}
