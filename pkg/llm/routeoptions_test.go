package llm_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

// saying returns a whole stream whose text comes in the given pieces.
func (d dialect) saying(pieces ...string) string {
	var data []string
	for _, piece := range pieces {
		data = append(data, fmt.Sprintf(d.text, fmt.Sprintf("%q", piece)))
	}
	return events(append(append(data, d.stop), d.last...)...)
}

func (d dialect) askWith(t *testing.T, e llm.Endpoint, req llm.Request, stream string) result {
	t.Helper()
	e.BaseURL = nowhere
	return d.inMemory(t, e, func() io.Reader { return strings.NewReader(stream) }).ask(t, req)
}

func TestThinkTags(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		for text, want := range map[string][]llm.Block{
			"\n<think>a<b </é</think>\n\nSo <think>x</think>": {thought("a<b </é"), llm.Text("So <think>x</think>")},
			"<think>\n\n</think>\n\nSo":                       {thought("\n\n"), llm.Text("So")},
			"<think></think>So":                               {llm.Text("So")},
			"<think>cut off</thi":                             {thought("cut off</thi")},
			" <thin":                                          {llm.Text(" <thin")},
			" <thing>":                                        {llm.Text(" <thing>")},
			"So <think>x</think>":                             {llm.Text("So <think>x</think>")},
		} {
			for _, pieces := range [][]string{{text}, strings.Split(text, "")} {
				equal(t, fmt.Sprintf("%q", pieces), d.askWith(t, llm.Endpoint{ThinkTags: true}, hello, d.saying(pieces...)).Content, want)
			}
			d.read(t, d.saying(text)).wantText(t, text)
		}
	})
	const whole = "<think>hm</think>"
	repeated := events(fmt.Sprintf(responses.text, `"`+whole+`"`),
		`{"type":"response.output_item.done","output_index":0,"item":{"type":"message","content":[{"type":"output_text","text":"`+whole+`"}]}}`, responses.stop)
	equal(t, "a text that is repeated whole", responses.askWith(t, llm.Endpoint{ThinkTags: true}, hello, repeated).message().Text(), "")
}

func TestAnEmptyReplyToAToolResultMayBeAllowed(t *testing.T) {
	allowing := llm.Endpoint{AllowEmptyAfterToolResult: true}
	afterResult := history(hello.Messages[0], assistant(call("a", "f", "{}")), llm.ToolResult("a"), system("Hurry."))
	eachDialect(t, func(t *testing.T, d dialect) {
		got := d.askWith(t, allowing, afterResult, d.saying())
		equal(t, "finish", *got.Finish, llm.Finish{Kind: llm.FinishStop, AllowEmpty: true})
		equal(t, "failure", got.Failure(), nil)
		equal(t, "with content", d.askWith(t, allowing, afterResult, d.saying("ok")).Finish.AllowEmpty, false)
		d.askWith(t, llm.Endpoint{}, afterResult, d.saying()).wantFailure(t, llm.CodeEmptyResponse)
		d.askWith(t, allowing, hello, d.saying()).wantFailure(t, llm.CodeEmptyResponse)
		d.askWith(t, allowing, history(system("Go.")), d.saying()).wantFailure(t, llm.CodeEmptyResponse)
	})
	chat.askWith(t, allowing, afterResult, events("[DONE]")).wantFailure(t, llm.CodeEmptyResponse)
}

func TestGzipIsDecoded(t *testing.T) {
	compressed := func(status int, text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(status)
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, text)
			_ = z.Close()
		}
	}
	eachDialect(t, func(t *testing.T, d dialect) {
		serve(t, d, compressed(http.StatusOK, d.saying("hi"))).ask(t, hello).wantText(t, "hi")
	})
	quota := `{"error":{"code":"insufficient_quota","message":"Pay."}}`
	serve(t, chat, compressed(http.StatusTooManyRequests, quota)).ask(t, hello).wantFailure(t, llm.CodeQuota, "Pay.")
	serve(t, chat, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		send(w, chat.saying("not compressed"))
	}).ask(t, hello).wantFailure(t, llm.CodeTransport, "gzip")
}
