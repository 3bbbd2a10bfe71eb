package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-json"
)

// tokenGap is the pace of a paced reply: 50 tokens a second.
const tokenGap = 20 * time.Millisecond

// stampMark begins each token. The rest is when it was sent, so a reader can tell its lag.
const stampMark = '^'

// playRole serves as a NATS server, as the provider, as a client, or as the floor: a proxy that parses and stores nothing.
func playRole(role string, args []string) error {
	if role == "client" && len(args) == 2 {
		return playClient(args[0], args[1])
	}
	if strings.HasSuffix(role, ".conf") {
		return playNode(role)
	}
	handler := http.Handler(provider{pause: func(due time.Time) { time.Sleep(time.Until(due)) }})
	if role != "provider" {
		target, err := url.Parse(role)
		if err != nil {
			return err
		}
		floor := &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
			Transport: &http.Transport{MaxIdleConnsPerHost: 4096},
		}
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 always can
			floor.ServeHTTP(w, r)
		})
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("ready http=%s\n", listener.Addr())
	return http.Serve(listener, handler)
}

// provider answers the model burst-N with N tokens at once, and paced-N with N tokens one by one.
// prose-N is paced English. Given tools, it also calls one in all but the last of a run's steps.
// The mock would do, but it flushes every event and would be what is measured.
type provider struct {
	pause func(nextDue time.Time) // follows each token of a paced reply
}

func (p provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model           string
		Messages, Tools []struct{}
	}
	err := json.NewDecoder(r.Body).Decode(&request)
	paced, tokens := readModel(request.Model)
	if err != nil || tokens == 0 {
		http.Error(w, "want the model burst-N, paced-N or prose-N", http.StatusBadRequest)
		return
	}
	const opening = `data: {"id":"chatcmpl-0123456789","object":"chat.completion.chunk","created":1700000000,"model":"benchmark","system_fingerprint":"fp_1","choices":[`
	w.Header().Set("Content-Type", "text/event-stream")
	pending, due := make([]byte, 0, 20<<10), time.Now()
	var words []string
	if strings.HasPrefix(request.Model, "prose") {
		words = passage(tokens)
	}
	for i := range tokens {
		pending = append(pending, opening+`{"index":0,"delta":{"content":"`...)
		if words != nil {
			pending = append(pending, words[i]...)
		} else {
			pending = strconv.AppendInt(append(pending, stampMark), time.Now().UnixMicro(), 36)
		}
		pending = append(pending, `"},"logprobs":null,"finish_reason":null}]}`+"\n\n"...)
		if paced || len(pending) > 16<<10 {
			if _, err := w.Write(pending); err != nil {
				return
			}
			pending = pending[:0]
		}
		if paced {
			w.(http.Flusher).Flush()
			due = due.Add(tokenGap)
			p.pause(due)
		}
	}
	if step := len(request.Messages)/2 + 1; len(request.Tools) > 0 && step < stepsPerRun {
		const call = `{"index":0,"id":"call_%d","type":"function","function":{"name":"look","arguments":"{}"}}`
		pending = fmt.Appendf(pending, opening+`{"index":0,"delta":{"tool_calls":[`+call+`]},"finish_reason":"tool_calls"}]}`+"\n\n", step)
	} else {
		pending = append(pending, opening+`{"index":0,"delta":{},"finish_reason":"stop"}]}`+"\n\n"...)
	}
	pending = fmt.Appendf(pending, opening+`],"usage":{"prompt_tokens":400,"completion_tokens":%d}}`+"\n\ndata: [DONE]\n\n", tokens)
	_, _ = w.Write(pending) // the client counts what arrives
}

func readModel(model string) (paced bool, tokens int) {
	shape, count, _ := strings.Cut(model, "-")
	tokens, _ = strconv.Atoi(count)
	return shape != "burst", tokens
}
