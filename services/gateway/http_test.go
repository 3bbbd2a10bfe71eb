package gateway_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/gateway"
)

func TestGuard(t *testing.T) {
	t.Parallel()
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "mounted") })
	mounts := []gateway.Mount{{Pattern: "GET /{$}", Handler: page, Public: true}, {Pattern: "GET /data", Handler: page}}
	open := start(t, gateway.Config{Mounts: mounts}, "")
	locked := open.withGateway(gateway.Config{Mounts: mounts, Token: "secret"})
	const bearer = "Authorization: Bearer secret"
	for _, tt := range []struct {
		on               *stack
		request, headers string
		status           int
	}{
		{open, "GET /data", "", 200},
		{open, "GET /data", "Host: LOCALHOST:1", 200},
		{open, "GET /data", "Host: [::1]:1", 200},
		{open, "GET /data", "Origin: " + open.url, 200},
		{open, "GET /data", "Sec-Fetch-Site: none", 200},
		{open, "GET /data", "Host: rebound.example|Origin: http://rebound.example|Sec-Fetch-Site: same-origin", 403},
		{open, "GET /data", "Host: localhost.example", 403},
		{open, "GET /", "Host: rebound.example", 403},
		{open, "POST /v1/chat/completions", "Origin: https://other.example|Content-Type: text/plain", 403},
		{open, "POST /v1/messages", "Origin: null", 403},
		{open, "POST /v1/messages", "Origin: http://127.0.0.1:1", 403},
		{open, "OPTIONS /v1/messages", "Origin: https://other.example", 403},
		{open, "GET /v1/sessions/s/events", "Sec-Fetch-Site: cross-site", 403},
		{open, "GET /data", "Sec-Fetch-Site: same-site|Sec-Fetch-Mode: navigate", 403},
		{open, "GET /", "Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: navigate", 200},
		{open, "GET /v1/messages", "", 405},
		{open, "POST /v1/models", "", 405},
		{open, "POST /v1/moderations", "", 404},
		{locked, "GET /", "", 200},
		{locked, "GET /healthz", "Host: gateway.example", 200},
		{locked, "GET /data", "", 401},
		{locked, "GET /data?token=secret", "", 401},
		{locked, "GET /nothing", "", 401},
		{locked, "GET /v1/models", "Authorization: Bearer secre", 401},
		{locked, "GET /v1/sessions/s/events", "Authorization: Basic secret", 401},
		{locked, "POST /messages", "X-Api-Key: wrong", 401},
		{locked, "GET /data", bearer + "|Host: gateway.example", 200},
		{locked, "GET /data", "Authorization: bearer secret|Origin: https://proxy.example|Sec-Fetch-Site: same-origin", 200},
		{locked, "GET /data", "X-Api-Key: secret", 200},
		{locked, "GET /data", bearer + "|Origin: https://other.example", 403},
	} {
		method, path, _ := strings.Cut(tt.request, " ")
		headers := strings.FieldsFunc(strings.ReplaceAll(tt.headers, ": ", "|"), func(r rune) bool { return r == '|' })
		r := tt.on.do(method, path, hello, headers...)
		if body := r.rest(); r.StatusCode != tt.status || r.Header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("%s with %s: %d %s, want %d", tt.request, tt.headers, r.StatusCode, body, tt.status)
		}
	}
	open.wantRequests(0)
}

// outside is a loopback listener that claims to be on another address.
type outside struct{ net.Listener }

func (outside) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func TestRunStopsOnAListenerThatItCannotUse(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	wantIn(t, fmt.Sprint(gateway.Run(s.ctx, rig.JournalOf(s.bus), gateway.Config{Listener: outside{listener}}, func() {})), "needs a token")
	wantIn(t, fmt.Sprint(gateway.Run(s.ctx, rig.JournalOf(s.bus), gateway.Config{Listener: listener}, func() {})), "closed")
}

func TestBadRequestsAreRefusedByNameAndStoreNothing(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.chat(`{"model":"gemini","n":2,`+hello[1:]).want(400, `"message":"INVALID_REQUEST: n: this value is not supported`, `"type":"invalid_request_error"`)
	s.chat(`{`).want(400, "JSON")
	s.chat("\ufeff"+`{"max_tokens":0,`+hello[1:]).want(400, "max_tokens: want at least 1")
	s.chat(`{"max_tokens":"9",`+hello[1:]).want(400, "max_tokens: want a whole number, got string")
	s.chat(`{"messages":[{"role":7}]}`).want(400, "role: want a string, got number")
	s.chat(`{"messages":[{"content":[{"type":7}]}]}`).want(400, "messages[0]: content[0]: type: want a string")
	s.chat(`{"novel":`+strings.Repeat("[", 500)+strings.Repeat("]", 500)+","+hello[1:]).want(400, "limit of 500 levels")
	s.request(apiCall, `{"tools":[{"parameters":`+strings.Repeat("[", 500)+strings.Repeat("]", 500)+"}]}", "400", "limit of 500 levels")
	s.do(http.MethodPost, "/v1/messages", `{"model":"anthropic","mcp_servers":[{"authorization_token":"t"}],`+hello[1:]).want(400, "mcp_servers.authorization_token")
	s.request(apiCall, `{"prompt":"hi","options":{"extra":{"anthropic":{"mcp_servers":[{"authorization_token":"t"}]}}}}`, "400", "authorization_token")
	s.do(http.MethodPost, "/v1/messages", `{"thread":{"type":"continue","previous_message_id":"msg_1"},`+hello[1:]).
		want(400, `"details":{"error_code":"thread_unsupported_request"}`)
	s.chat(`{"model":"gemini","logprobs":true,`+hello[1:]).want(400, "logprobs", "gemini")
	s.request(apiCall, `{"messages":[{"content":7}]}`, "400", "content is a string or blocks")
	crowded := `{"messages":[` + strings.Repeat("{},", 250_000) + `{}]}`
	s.chat(crowded).want(413, "limit of 250000")
	s.request(apiCall, crowded, "413", "limit of 250000")
	s.chat(hello, sessionHeader, "a.b").want(400, "bad session id")
	s.chat(hello, "X-Llmbus-Labels", "bare").want(400, "X-Llmbus-Labels")
	s.chat(hello, "X-Llmbus-Delivery", "whole").want(400, "X-Llmbus-Delivery")
	s.chat(hello, "Content-Encoding", "gzip").want(415, "gzip")
	s.chat(`{"messages":[{"role":"tool","tool_call_id":"x","content":"?"}]}`).want(400, "answers no open tool call")
	s.do(http.MethodPost, "/v1/messages", `{"model":"gemini","tools":[{"type":"web_search_20250305","name":"web_search"}],`+hello[1:]).
		want(400, `{"type":"error"`, "web_search_20250305", "gemini")
	if position, err := rig.JournalOf(s.bus).LastPosition(s.ctx); err != nil || position != 0 {
		t.Errorf("the stream has %d messages (%v)", position, err)
	}
}

func TestModelNamesARoute(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for model, want := range map[string]string{
		"": "openai-chat m", "anthropic": "anthropic m", "gemini/pro": "gemini pro", "gpt-x": "openai-chat gpt-x",
		"meta/llama": "openai-chat meta/llama", "openai-responses/org/model": "openai-responses org/model",
	} {
		s.up.Script("", mock.Success)
		body := s.chat(`{"model":"` + model + `",` + hello[1:]).want(http.StatusOK)
		if sent := s.sent(); string(sent.Dialect)+" "+sent.Model != want || !strings.Contains(body, `"model":"`+sent.Model+`"`) {
			t.Errorf("%q went to %s %s, want %s; reply %s", model, sent.Dialect, sent.Model, want, body)
		}
	}
}

func TestUnknownFieldsReachOnlyTheirOwnDialect(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for _, route := range routeNames {
		for own, path := range map[string]string{"openai-chat": "/v1/chat/completions", "anthropic": "/v1/messages"} {
			s.up.Script("", mock.Success)
			s.do(http.MethodPost, path, `{"model":"`+route+`","novel":{"n":12345678901234567890},`+hello[1:]).want(http.StatusOK)
			if got := strings.Contains(string(s.sent().Body), `"novel":{"n":12345678901234567890}`); got != (route == own) {
				t.Errorf("%s to %s: the provider got %s", path, route, s.sent().Body)
			}
		}
	}
}

func TestPromptLargerThanANATSMessage(t *testing.T) {
	t.Parallel()
	prompt, answer := strings.Repeat("word ", 240_000), strings.Repeat("é世", 250_000)
	s := start(t, gateway.Config{}, "", mock.Say(answer))
	client := s.sdk(sdkConfig{name: "openai-go", stream: true, headers: map[string]string{"X-Llmbus-Delivery": "complete"}})
	client.say(prompt)
	if got := mustAsk(t, client); got.Text != answer || !strings.Contains(string(s.sent().Body), prompt) {
		t.Errorf("the provider got %d bytes and the client %d", s.sent().BodyBytes, len(got.Text))
	}
}

// dial sends the start of a request on a connection of its own.
func (s *stack) dial(headers, body string) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	s.Must(err)
	s.t.Cleanup(func() { conn.Close() })
	s.Must(conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = fmt.Fprintf(conn, "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n%s\r\n\r\n%s", headers, body)
	s.Must(err)
	return conn
}

func TestBodiesAreBounded(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	read := func(conn net.Conn) string {
		reply, _ := io.ReadAll(conn) // the server may reset a connection whose body it has not read
		return string(reply)
	}
	wantIn(t, read(s.dial(fmt.Sprint("Content-Length: ", llm.MaxRequestBytes+1), "")), " 413 ", "32 MiB")
	chunk := fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", llm.MaxRequestBytes+1, strings.Repeat(" ", llm.MaxRequestBytes+1))
	wantIn(t, read(s.dial("Transfer-Encoding: chunked", chunk)), " 413 ", "32 MiB")
	wantIn(t, read(s.dial("Transfer-Encoding: chunked", "no size\r\n")), " 400 ", "read the body")
	wantIn(t, read(s.withGateway(gateway.Config{SlowClient: time.Second}).dial("Content-Length: 100", "{")), " 408 ")
}

func TestClientThatStopsReadingIsDroppedAndItsCallCancelled(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{SlowClient: time.Second}, "", mock.Stall.WithText(strings.Repeat("many words ", 800_000)))
	conn := s.dial(fmt.Sprintf("%s: s\r\nContent-Length: %d", sessionHeader, len(helloLive)), helloLive)
	s.Must(conn.(*net.TCPConn).SetReadBuffer(1 << 10))
	s.wantAborted("s")
}

func TestClientThatStopsReadingAMountIsDropped(t *testing.T) {
	t.Parallel()
	dropped := make(chan error)
	endless := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		err := http.NewResponseController(w).Flush()
		for err == nil {
			_, err = w.Write(make([]byte, 1<<20))
		}
		dropped <- err
	})
	s := start(t, gateway.Config{SlowClient: time.Second, Mounts: []gateway.Mount{{Pattern: "GET /data", Handler: endless}}}, "")
	s.do(http.MethodGet, "/data", "")
	if err := <-dropped; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the write ended in %v", err)
	}
}

func TestSlowProviderIsNotASlowClient(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{SlowClient: time.Second}, "", mock.Say("one two").WithPace(1200*time.Millisecond))
	call := s.chat(helloLive, sessionHeader, "s")
	s.do(http.MethodGet, "/v1/sessions/s/events", "").until("assistant/message")
	call.want(http.StatusOK, "two", "[DONE]")
}

func TestLongWaitIsKeptAlive(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s := start(t, gateway.Config{KeepAlive: time.Millisecond}, "", mock.Say("at last").WithGate(gate), mock.Say("at last").WithGate(gate))
	chat := s.chat(helloLive, "X-Llmbus-Delivery", "complete")
	claude := s.do(http.MethodPost, "/v1/messages", helloLive, "X-Llmbus-Delivery", "Complete")
	for range 2 {
		wantNotIn(t, chat.until(": keep-alive")+claude.until("event: ping"), "content")
	}
	close(gate)
	chat.want(http.StatusOK, "at last", "[DONE]")
	claude.want(http.StatusOK, "at last", "message_stop")
}

func TestStopLetsRunningRequestsFinish(t *testing.T) {
	t.Parallel()
	gate, stopped := make(chan struct{}), make(chan struct{})
	s := start(t, gateway.Config{Drain: time.Minute}, "", mock.Say("before after").WithGate(gate))
	running := s.chat(helloLive, sessionHeader, "s")
	running.until("before")
	follower := s.do(http.MethodGet, "/v1/sessions/s/events", "")
	go func() {
		s.stop()
		close(stopped)
	}()
	follower.want(http.StatusOK, "event: error", "shutting down")
	close(gate)
	running.want(http.StatusOK, "after", "[DONE]")
	<-stopped
}

func TestStopEndsRequestsThatOutlastTheDrain(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{Drain: time.Millisecond}, "", mock.Stall.WithText("so far"))
	running := s.chat(helloLive, sessionHeader, "s")
	running.until("far")
	s.stop()
	wantNotIn(t, running.want(http.StatusOK, "shutting down"), "[DONE]")
	s.wantAborted("s")
}

func TestWithNoCaller(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.noMore()
	s.chat(helloLive).want(http.StatusServiceUnavailable, "UNAVAILABLE", "llmbus serve")
	s.do(http.MethodGet, "/v1/models", "").want(http.StatusServiceUnavailable)
	s.do(http.MethodGet, "/healthz", "").want(http.StatusOK, "ok")
}

func TestCancelFromElsewhereReachesTheClient(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.Stall.WithText("so far"))
	running := s.chat(helloLive, sessionHeader, "s")
	running.until("far")
	s.Must(control.Cancel(s.ctx, rig.JournalOf(s.bus), "s", running.Header.Get("X-Llmbus-Call")))
	wantNotIn(t, running.want(http.StatusOK, "ABORTED"), "[DONE]")
	s.await("s", events.TypeFailed)
}

func TestEveryCallersRoutesAreListedAndResolved(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	added := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Say("from the new route")}, RepeatLast: true})
	s.Run(host.Pipeline{Caller: caller.Config{Routes: rig.Routes(t, "routes:\n"+rig.MockRoute("added", added, ""))}}, "caller")
	for range 4 { // a new gateway asks afresh, and either caller may answer first
		g := s.withGateway(gateway.Config{})
		g.do(http.MethodGet, "/v1/models", "").want(http.StatusOK, `"added/added-model"`, `"gemini/m"`)
		g.chat(`{"model":"added/other","messages":[{"role":"user","content":"hi"}]}`).want(http.StatusOK, "from the new route", `"model":"other"`)
	}
}
