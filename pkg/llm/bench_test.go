package llm_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

// typicalEvents are one token each, with all that the vendors wrap around it.
var typicalEvents = map[llm.Dialect]string{
	llm.OpenAIChat: `data: {"id":"chatcmpl-0123456789","object":"chat.completion.chunk","created":1798880000,"model":"benchmark",` +
		`"system_fingerprint":"fp_0","choices":[{"index":0,"delta":{"content":" a few letters"},"logprobs":null,"finish_reason":null}]}`,
	llm.OpenAIResponses: "event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","sequence_number":12,` +
		`"item_id":"msg_0123456789abcdef0123456789abcdef","output_index":0,"content_index":0,"delta":" a few letters","logprobs":[]}`,
	llm.Anthropic: "event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" a few letters"}}`,
	llm.Gemini: `data: {"candidates":[{"content":{"parts":[{"text":" a few letters"}],"role":"model"},"index":0}],` +
		`"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":4,"totalTokenCount":13},"modelVersion":"benchmark"}`,
}

// benchmarkStream times whole attempts over loopback, the server's work included.
func benchmarkStream(b *testing.B, d dialect, req llm.Request, stream string) {
	body := []byte(stream)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = w.Write(body)
	}))
	defer server.Close()
	adapter := d.open(b, llm.Endpoint{BaseURL: server.URL, APIKey: testKey})
	b.ReportAllocs()
	for b.Loop() {
		for c := range adapter.Stream(b.Context(), req) {
			if c.Type == llm.ChunkFinish && !c.Reason.Succeeded() {
				b.Fatal(c.Reason.Failure)
			}
		}
	}
}

func BenchmarkToken(b *testing.B) {
	const tokens = 5000
	for _, d := range dialects {
		b.Run(string(d.name), func(b *testing.B) {
			pair := typicalEvents[d.name] + "\n\n" + strings.Replace(typicalEvents[d.name], "letters", "others", 1) + "\n\n"
			benchmarkStream(b, d, hello, strings.Repeat(pair, tokens/2)+d.finish())
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*tokens), "ns/token")
		})
	}
}

func BenchmarkCall(b *testing.B) {
	for _, d := range dialects {
		b.Run(string(d.name), func(b *testing.B) { benchmarkStream(b, d, hello, d.say("hi")+d.finish()) })
	}
}

func BenchmarkHugeEvent(b *testing.B) {
	for _, mebibytes := range []int{1, 4, 15} {
		b.Run(fmt.Sprintf("%dMiB", mebibytes), func(b *testing.B) {
			b.SetBytes(int64(mebibytes << 20))
			benchmarkStream(b, chat, hello, chat.say(strings.Repeat("x", mebibytes<<20))+chat.finish())
		})
	}
}

func BenchmarkLongHistory(b *testing.B) {
	req := llm.Request{Model: "m"}
	for i := range 500 {
		id := fmt.Sprint("call_", i)
		req.Messages = append(req.Messages, llm.User(llm.Text(strings.Repeat("word ", 100))), assistant(call(id, "f", `{"a":1}`)), llm.ToolResult(id, llm.Text("done")))
	}
	for _, d := range dialects {
		b.Run(string(d.name), func(b *testing.B) { benchmarkStream(b, d, req, d.say("hi")+d.finish()) })
	}
}
