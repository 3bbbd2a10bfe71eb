package gateway_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"
	"github.com/tmaxmax/go-sse"

	"github.com/llmbus/llmbus/services/gateway"
)

var paths = map[string]string{"anthropic": "/v1/messages", "openai-chat": "/v1/chat/completions"}

// sseOf frames each JSON text as an event, named by its type if it has one.
func sseOf(data ...string) string {
	var stream strings.Builder
	for _, d := range data {
		var named struct{ Type string }
		if json.Unmarshal([]byte(d), &named) == nil && named.Type != "" {
			stream.WriteString("event: " + named.Type + "\n")
		}
		stream.WriteString("data: " + strings.Join(strings.Fields(d), " ") + "\n\n")
	}
	return stream.String()
}

var plainReplies = map[string]string{
	"/v1/messages": sseOf(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"ok"}}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`),
	"/v1/chat/completions": sseOf(`{"choices":[{"delta":{"content":"ok"},"finish_reason":"stop"}]}`),
}

// playing is a stack whose provider sends whatever streams it is given, and then plain replies.
type playing struct {
	*stack
	mu      sync.Mutex
	streams []string
	header  http.Header
	body    string
}

// startPlaying has a route named for each dialect, and "down", which falls back to "anthropic".
func startPlaying(t *testing.T) *playing {
	p := &playing{}
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.header, p.body = r.Header, string(body)
		stream := plainReplies[strings.TrimPrefix(r.URL.Path, "/down")]
		switch {
		case len(p.streams) > 0 && strings.HasPrefix(r.URL.Path, "/down"):
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		case len(p.streams) > 0:
			stream, p.streams = p.streams[0], p.streams[1:]
		}
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Request-Id", "req_1")
		_, _ = io.WriteString(w, stream)
	}))
	t.Cleanup(provider.Close)
	p.stack = startRoutes(t, gateway.Config{}, fmt.Sprintf(`routes:
  anthropic: {dialect: anthropic, baseURL: "%[1]s", model: m, retry: {maxRetries: 0}}
  down: {dialect: anthropic, baseURL: "%[1]s/down", model: m, retry: {maxRetries: 0}, fallback: [anthropic]}
  openai-chat: {dialect: openai-chat, baseURL: "%[1]s/v1", model: m, retry: {maxRetries: 0}}`, provider.URL))
	return p
}

func (p *playing) play(streams ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams = streams
}

func (p *playing) got() (body string, header http.Header) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.body, p.header
}

// essence returns JSON without what does not count: fields that are null or empty, and a string's being one text block.
func essence(value any) any {
	switch v := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for name, member := range v {
			if text, ok := member.(string); ok && text != "" && (name == "content" || name == "system") {
				member = []any{map[string]any{"type": "text", "text": text}}
			}
			if member = essence(member); member != nil {
				kept[name] = member
			}
		}
		if len(kept) == 0 {
			return nil
		}
		return kept
	case []any:
		var items []any
		for _, item := range v {
			items = append(items, essence(item))
		}
		if items == nil {
			return nil
		}
		return items
	case string:
		if v == "" {
			return nil
		}
	}
	return value
}

func essenceOf(t *testing.T, text string, ignored ...string) any {
	t.Helper()
	object := decode[map[string]any](t, text)
	for _, name := range ignored {
		delete(object, name)
	}
	return essence(object)
}

// wantAsSent sends a body to the route of its dialect, and returns the session.
func (p *playing) wantAsSent(t *testing.T, dialect, body string, headers ...string) string {
	t.Helper()
	fields := decode[map[string]json.RawMessage](t, body)
	var model string
	_ = json.Unmarshal(fields["model"], &model) // with none, it is the route's
	fields["model"], _ = json.Marshal(dialect + "/" + cmp.Or(model, "m"))
	routed, _ := json.Marshal(fields)
	r := p.do(http.MethodPost, paths[dialect], string(routed), headers...)
	if answer := r.rest(); r.StatusCode != http.StatusOK {
		t.Errorf("status %d: %s", r.StatusCode, answer)
		return ""
	}
	got, _ := p.got()
	ignored := []string{"stream", "stream_options"}
	if model == "" {
		ignored = append(ignored, "model")
	}
	if diff := gocmp.Diff(essenceOf(t, body, ignored...), essenceOf(t, got, ignored...)); diff != "" {
		t.Errorf("(-sent +arrived):\n%s", diff)
	}
	return r.Header.Get(sessionHeader)
}

// eachShared runs a test on the files of both client dialects in a folder of the corpus.
func eachShared(t *testing.T, folder, pattern string, test func(t *testing.T, p *playing, dialect, content string)) {
	root := filepath.Join("../../../shared/corpus", folder)
	if _, err := os.Stat(root); err != nil {
		t.Skip("no corpus at ../shared/corpus")
	}
	p := startPlaying(t)
	for dialect := range paths {
		files, _ := filepath.Glob(filepath.Join(root, dialect, pattern))
		if len(files) == 0 {
			t.Errorf("the corpus has no %s/%s", folder, dialect)
		}
		for _, file := range files {
			content, err := os.ReadFile(file)
			p.Must(err)
			t.Run(dialect+"/"+filepath.Base(file), func(t *testing.T) { test(t, p, dialect, string(content)) })
		}
	}
}

func TestCorpusRequestsArriveAsSent(t *testing.T) {
	t.Parallel()
	eachShared(t, "requests", "*.json", func(t *testing.T, p *playing, dialect, content string) {
		recorded := decode[struct {
			Beta string
			Body json.RawMessage
		}](t, content)
		p.wantAsSent(t, dialect, string(recorded.Body), "Anthropic-Beta", recorded.Beta)
		if _, header := p.got(); dialect == "anthropic" && header.Get("Anthropic-Beta") != strings.ReplaceAll(recorded.Beta, " ", "") {
			t.Errorf("anthropic-beta = %q, want %q", header.Get("Anthropic-Beta"), recorded.Beta)
		}
	})
}

// eventsOf returns the data of a stream's events.
func eventsOf(t *testing.T, stream string) (data []string) {
	t.Helper()
	for e, err := range sse.Read(strings.NewReader(stream+"\n\n"), &sse.ReadConfig{MaxEventSize: 16 << 20}) {
		if err != nil {
			t.Fatal(err)
		}
		if e.Data != "" && e.Data != "[DONE]" {
			data = append(data, e.Data)
		}
	}
	return data
}

// claudeMessage returns the JSON of the message that Anthropic's SDK makes of a stream.
func claudeMessage(t *testing.T, stream string) string {
	t.Helper()
	var message anthropic.BetaMessage
	for _, data := range eventsOf(t, stream) {
		if err := message.Accumulate(decode[anthropic.BetaRawMessageStreamEventUnion](t, data)); err != nil {
			t.Fatal(err)
		}
	}
	return message.RawJSON()
}

// chatCompletion returns what OpenAI's SDK makes of a stream, and whether it took every event.
func chatCompletion(t *testing.T, stream string) (_ openai.ChatCompletion, whole bool) {
	t.Helper()
	var completion openai.ChatCompletionAccumulator
	var usage openai.CompletionUsage
	whole = true
	for _, data := range eventsOf(t, stream) {
		chunk := decode[openai.ChatCompletionChunk](t, data)
		whole = completion.AddChunk(chunk) && whole
		if chunk.Usage.TotalTokens > 0 {
			usage = chunk.Usage // the accumulator adds up the running totals of some servers
		}
	}
	completion.Usage = usage
	return completion.ChatCompletion, whole
}

// chatFields returns all that the SDK has a field for.
func chatFields(t *testing.T, c openai.ChatCompletion) string {
	t.Helper()
	var calls, finishes, texts, refusals []string
	var logprobs []openai.ChatCompletionChoiceLogprobs
	for _, choice := range c.Choices {
		finishes, logprobs = append(finishes, choice.FinishReason), append(logprobs, choice.Logprobs)
		texts, refusals = append(texts, choice.Message.Content), append(refusals, choice.Message.Refusal)
		for _, call := range choice.Message.ToolCalls {
			calls = append(calls, call.ID, call.Function.Name, call.Function.Arguments)
		}
	}
	fingerprint := c.SystemFingerprint //nolint:staticcheck // deprecated, and still sent
	text, err := json.Marshal(map[string]any{
		"id": c.ID, "created": c.Created, "model": c.Model, "fingerprint": fingerprint, "tier": c.ServiceTier, "usage": c.Usage,
		"finish": finishes, "logprobs": logprobs, "text": texts, "refusal": refusals, "calls": calls,
	})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// deliveries are the ways in which a client can get a reply.
var deliveries = map[string]struct{ body, header string }{
	"live":       {`"stream":true,`, "live"},
	"complete":   {`"stream":true,`, "complete"},
	"unstreamed": {"", "live"},
}

// message returns what a client's SDK makes of a stream that comes through the gateway.
func (p *playing) message(t *testing.T, dialect, stream, delivery string) string {
	t.Helper()
	p.play(stream)
	how := deliveries[delivery]
	body := p.do(http.MethodPost, paths[dialect], `{"model":"`+dialect+`","stream_options":{"include_usage":true},`+how.body+hello[1:], "X-Llmbus-Delivery", how.header).rest()
	switch {
	case strings.Contains(body, `"llmbus":{`):
		t.Fatalf("%s: %s", delivery, body[max(len(body)-500, 0):])
	case dialect == "anthropic" && how.body != "":
		return claudeMessage(t, body)
	case dialect == "openai-chat" && how.body == "":
		return chatFields(t, decode[openai.ChatCompletion](t, body))
	case dialect == "openai-chat":
		completion, whole := chatCompletion(t, body)
		if !whole {
			t.Errorf("%s: the SDK refused an event", delivery)
		}
		return chatFields(t, completion)
	}
	return body
}

// wantSameMessage compares each delivery with what the SDK makes of the provider's own stream, but for the ignored fields.
func (p *playing) wantSameMessage(t *testing.T, dialect, stream string, ignored ...string) {
	t.Helper()
	var direct string
	if dialect == "anthropic" {
		direct = claudeMessage(t, stream)
	} else {
		completion, _ := chatCompletion(t, stream)
		direct = chatFields(t, completion)
	}
	cutOff := strings.Contains(direct, `"max_tokens"`) || strings.Contains(direct, `"length"`) || strings.Contains(stream, `"max_output_tokens"`)
	for delivery := range deliveries {
		if cutOff && delivery != "live" && (strings.Contains(stream, "tool_use") || strings.Contains(stream, `"function"`)) {
			continue // the stored answer has no tool calls
		}
		if diff := gocmp.Diff(essenceOf(t, direct, ignored...), essenceOf(t, p.message(t, dialect, stream, delivery), ignored...)); diff != "" {
			t.Errorf("%s (-direct +through llmbus):\n%s", delivery, diff)
			return
		}
	}
}

// noAnswers are the corpus's streams that are failures in llmbus.
var noAnswers = []string{"anthropic-empty-reply", "anthropic-refusal", "groq-error-event", "openrouter-error-after-length"}

// repairs are the fields of broken streams that llmbus mends, as docs/providers.md says. pkg/llm's tests check what they become.
var repairs = map[string][]string{
	"anthropic-compat-tool-index-starts-at-1":   {"calls"},                              // the SDK makes an empty call at index 0
	"avian-kimi-parallel":                       {"created", "finish", "text", "calls"}, // the id changes, so the SDK drops the later events
	"groq-compound-server-tools":                {"created", "finish", "text", "usage"}, // the same
	"mistral-thinking-array":                    {"text"},                               // the SDK takes the JSON of the parts for text
	"mistral-thinking-array-short":              {"text"},
	"openrouter-arguments-null":                 {"calls"},
	"openrouter-claude-reasoning-signature":     {"finish"}, // a last event takes the reason back
	"openrouter-repeated-name-no-finish":        {"calls", "finish"},
	"openrouter-truncated-call-says-tool-calls": {"finish"},
	"snowflake-no-finish-reason":                {"finish", "id"},
	"snowflake-reasoning-details-only":          {"finish", "id"},
}

func TestCorpusRepliesGiveTheSDKTheSameMessage(t *testing.T) {
	t.Parallel()
	eachShared(t, "streams", "*.sse", func(t *testing.T, p *playing, dialect, stream string) {
		if name := strings.TrimSuffix(filepath.Base(t.Name()), ".sse"); !slices.Contains(noAnswers, name) {
			p.wantSameMessage(t, dialect, stream, repairs[name]...)
		}
	})
}
