package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/services/gateway"
)

// forEveryClient runs a test for each client in turn, on one stack. Each has a script of its own, under its model.
func forEveryClient(t *testing.T, s *stack, test func(t *testing.T, c sdkConfig, script func(...mock.Step))) {
	for i, c := range everyClient() {
		t.Run(c.String(), func(t *testing.T) {
			model := fmt.Sprintf("m%d-%d", i, len(s.up.Requests()))
			c.route += "/" + model
			test(t, c, func(steps ...mock.Step) { s.up.Script(model, steps...) })
		})
	}
}

func mustAsk(t *testing.T, client sdk) received {
	t.Helper()
	h, err := client.ask(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestTextReasoningAndUsage(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
		script(mock.ReasoningSuccess, mock.MaxTokens)
		client := s.sdk(c)
		for _, stop := range []string{"stop", "length"} {
			client.say("Say <hello> \"twice\"\n")
			got, sent := mustAsk(t, client), s.sent()
			want := received{Text: mock.DefaultText, Reasoning: sent.Reasoning, Stop: stop, Input: sent.InputTokens, Output: sent.OutputTokens}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			wantIn(t, string(sent.Body), "Be brief.", "get_weather")
			wantNotIn(t, fmt.Sprint(sent.Header, string(sent.Body)), clientKey)
		}
	})
}

func TestImages(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	const pixels = "iVBORw0KGgoAAAANSUhEUg=="
	forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
		script(mock.Say("a dot"))
		client := s.sdk(c)
		client.show("image/png", pixels)
		if got := mustAsk(t, client); got.Text != "a dot" {
			t.Errorf("text = %q", got.Text)
		}
		wantIn(t, string(s.sent().Body), pixels, "image/png", "What is this?")
	})
}

// toolLoop is three steps, the second with two calls at once.
var toolLoop = []mock.Step{
	mock.ReasonThenCallTool("get_weather", `{"city":"Lisbon"}`),
	mock.CallTools(mock.ToolCall{Name: "get_weather", Arguments: `{"city":"Porto"}`}, mock.ToolCall{Name: "get_weather", Arguments: `{"city":"Faro"}`}),
	mock.Say("Sunny all over."),
}

func runToolLoop(t *testing.T, client sdk) (steps []received) {
	t.Helper()
	client.say("How is the weather?")
	for {
		h := mustAsk(t, client)
		if steps = append(steps, h); h.Stop != "tool_calls" {
			return steps
		}
		for _, call := range h.Calls {
			client.answer(call, "sunny in "+strings.Split(call.Arguments, `"`)[3])
		}
	}
}

func TestToolLoopKeepsPrivateState(t *testing.T) {
	t.Parallel()
	for _, named := range []bool{true, false} {
		t.Run(fmt.Sprint("named session ", named), func(t *testing.T) {
			t.Parallel()
			s := start(t, gateway.Config{}, "")
			forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
				script(toolLoop...)
				_, session, _ := strings.Cut(c.route, "/")
				if c.thinking = true; named {
					c.headers = map[string]string{sessionHeader: session}
				}
				before := len(s.up.Requests())
				steps, sent := runToolLoop(t, s.sdk(c)), s.up.Requests()[before:]
				if len(steps) != 3 || len(steps[1].Calls) != 2 || steps[2].Text != "Sunny all over." || sent[0].Private == "" {
					t.Fatalf("steps = %+v, first private state %q", steps, sent[0].Private)
				}
				wantIn(t, string(sent[1].Body), sent[0].Private, "sunny in Lisbon")
				wantIn(t, string(sent[2].Body), sent[0].Private, sent[1].Private, "sunny in Porto", "sunny in Faro")
				wantNotIn(t, string(sent[2].Body), `"llmbus"`)
				if named {
					file := s.file(session)
					wantNotIn(t, file, "history/replace", clientKey)
					if n := strings.Count(file, "How is the weather?"); n != 1 {
						t.Errorf("the prompt is stored %d times", n)
					}
				}
			})
		})
	}
}

func TestErrorsAreRaisedAndNotRetriedByTheSDK(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	for _, tt := range []struct {
		step             mock.Step
		attempts, status int
		code, retryAfter string
	}{
		{mock.AuthError, 1, http.StatusUnauthorized, "AUTH", ""},
		{mock.ContextOverflow, 1, http.StatusBadRequest, "CONTEXT_WINDOW_EXCEEDED", ""},
		{mock.ServerError, 3, http.StatusInternalServerError, "SERVER", ""},
		{mock.Empty, 3, http.StatusBadGateway, "EMPTY_RESPONSE", ""},
		{mock.MalformedJSON, 1, http.StatusBadGateway, "MALFORMED_RESPONSE", ""},
		{mock.RateLimit.WithRetryAfter(2500 * time.Millisecond), 1, http.StatusTooManyRequests, "RATE_LIMIT", "3"},
	} {
		t.Run(tt.code, func(t *testing.T) {
			forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
				script(tt.step, tt.step, tt.step, mock.Success)
				before, client := len(s.up.Requests()), s.sdk(c)
				client.say("hi")
				_, err := client.ask(t.Context(), nil)
				resp := responseOf(err) //nolint:bodyclose // the SDK has read it
				if resp.StatusCode != tt.status || !strings.Contains(describe(err), tt.code) {
					t.Fatalf("error = %v, want %d %s", err, tt.status, tt.code)
				}
				if h := resp.Header; h.Get("X-Should-Retry") != "false" || h.Get("Retry-After") != tt.retryAfter || h.Get(sessionHeader) == "" {
					t.Errorf("headers = %v", h)
				}
				if got := len(s.up.Requests()) - before; got != tt.attempts {
					t.Errorf("the provider got %d requests, want %d", got, tt.attempts)
				}
			})
		})
	}
}

func TestFaultThenSuccess(t *testing.T) {
	t.Parallel()
	for _, fault := range []mock.Step{
		mock.ConnectionReset, mock.StreamDisconnect, mock.PartialDisconnect.WithText("a wrong answer"), mock.PartialEOF.WithText("a wrong answer"),
		mock.Empty, mock.Stall, mock.RateLimit.WithRetryAfter(time.Millisecond), mock.ServerError,
	} {
		t.Run(string(fault.Behaviour), func(t *testing.T) {
			t.Parallel()
			settings := ""
			if fault.Behaviour == mock.Stall.Behaviour {
				settings = "idleTimeout: 1s,"
			}
			s := start(t, gateway.Config{}, settings)
			results := make(chan error)
			clients := everyClient()
			for _, c := range everyClient() {
				if c.headers = map[string]string{"X-Llmbus-Delivery": "complete"}; c.stream {
					clients = append(clients, c)
				}
			}
			for i, c := range clients {
				// The spare is for a machine so busy that a good attempt times out.
				s.up.Script(fmt.Sprint("m", i), fault, mock.Success, mock.Success)
				c.route += fmt.Sprint("/m", i)
				go func() { results <- survives(s.ctx, s.sdk(c), c, fault) }()
			}
			for range clients {
				if err := <-results; err != nil {
					t.Error(err)
				}
			}
		})
	}
}

// survives wants the right answer. Only a live stream that has shown text may raise an error instead.
func survives(ctx context.Context, client sdk, c sdkConfig, fault mock.Step) error {
	client.say("hi")
	h, err := client.ask(ctx, nil)
	mayBreak := c.stream && c.headers == nil && strings.HasPrefix(string(fault.Behaviour), "partial")
	switch {
	case err == nil && h.Text == mock.DefaultText && h.Stop == "stop":
		return nil
	case err != nil && mayBreak && strings.Contains(describe(err), "TRANSPORT") && h.Text != "" && strings.HasPrefix(fault.Text, h.Text):
		return nil
	default:
		return errors.Join(fmt.Errorf("%v %v: received %+v", c, c.headers, h), err)
	}
}

func TestBreakAfterContentIsRaisedAndCancels(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
		if !c.stream {
			return
		}
		gate := make(chan struct{})
		script(mock.PartialDisconnect.WithText("one two three four five six").WithGate(gate), mock.Stall)
		_, session, _ := strings.Cut(c.route, "/")
		c.headers = map[string]string{sessionHeader: session}
		client := s.sdk(c)
		client.say("hi")
		h, err := client.ask(s.ctx, func() {
			if gate != nil {
				close(gate)
				gate = nil
			}
		})
		if !strings.Contains(describe(err), "TRANSPORT") || !strings.HasPrefix(h.Text, "one") {
			t.Errorf("received %+v with the error %v", h, err)
		}
		s.wantAborted(session)
	})
}

func TestDisconnectCancels(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
		script(mock.Stall.WithText("so far"))
		_, session, _ := strings.Cut(c.route, "/")
		c.headers = map[string]string{sessionHeader: session}
		ctx, leave := context.WithCancel(s.ctx)
		defer leave()
		n, client := len(s.up.Requests())+1, s.sdk(c)
		if !c.stream {
			go func() {
				_, _ = s.up.WaitFirstChunk(ctx, n)
				leave()
			}()
		}
		client.say("hi")
		if _, err := client.ask(ctx, leave); !errors.Is(err, context.Canceled) {
			t.Errorf("error = %v", err)
		}
		if sent, err := s.up.WaitEnded(s.ctx, n); err != nil || sent.Ending != mock.ClientHungUp {
			t.Errorf("the provider's request ended as %q: %v", sent.Ending, err)
		}
		s.wantAborted(session)
	})
}

func TestKeepAlivesDoNotDisturbTheSDKs(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{KeepAlive: time.Millisecond}, "")
	forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
		script(mock.Say("a b c").WithDelay(10*time.Millisecond).WithPace(5*time.Millisecond), mock.AuthError.WithDelay(10*time.Millisecond))
		client := s.sdk(c)
		client.say("hi")
		if got := mustAsk(t, client); got.Text != "a b c" {
			t.Errorf("text = %q", got.Text)
		}
		client.say("again")
		if _, err := client.ask(s.ctx, nil); !strings.Contains(describe(err), "AUTH") {
			t.Errorf("error = %v, want AUTH", err)
		}
	})
}

func TestRecordedConversationReplaysWithTheProviderGone(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	forEveryClient(t, s, func(t *testing.T, c sdkConfig, script func(...mock.Step)) {
		script(toolLoop...)
		route, session, _ := strings.Cut(c.route, "/")
		c.thinking, c.headers = true, map[string]string{sessionHeader: session}
		recorded := runToolLoop(t, s.sdk(c))
		tape := filepath.Join(t.TempDir(), "session.jsonl")
		s.Must(os.WriteFile(tape, []byte(s.file(session)), 0o600))

		offline := startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {%s: {dialect: replay, recording: %q}}", route, tape))
		if diff := cmp.Diff(recorded, runToolLoop(t, offline.sdk(c))); diff != "" {
			t.Errorf("(-recorded +replayed):\n%s", diff)
		}
		stranger := offline.sdk(c)
		stranger.say("Something else")
		if _, err := stranger.ask(s.ctx, nil); !strings.Contains(describe(err), "REPLAY_MISMATCH") {
			t.Errorf("error = %v, want REPLAY_MISMATCH", err)
		}
	})
}

func TestConversationWithNoSessionReplaysFromItsFolder(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", toolLoop...)
	folder := t.TempDir()
	s.http.Transport = &sessionNoter{RoundTripper: s.http.Transport}
	c := sdkConfig{name: "openai-go", route: "gemini/m", stream: true, thinking: true}
	recorded := runToolLoop(t, s.sdk(c))
	for _, session := range s.http.Transport.(*sessionNoter).sessions {
		s.Must(os.WriteFile(filepath.Join(folder, session+".jsonl"), []byte(s.file(session)), 0o600))
	}
	s.up.Close()
	offline := startRoutes(t, gateway.Config{}, fmt.Sprintf("routes: {gemini: {dialect: replay, recording: %q}}", folder))
	if diff := cmp.Diff(recorded, runToolLoop(t, offline.sdk(c))); diff != "" {
		t.Errorf("(-recorded +replayed):\n%s", diff)
	}
}

type sessionNoter struct {
	http.RoundTripper
	sessions []string
}

func (n *sessionNoter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := n.RoundTripper.RoundTrip(req)
	if err == nil {
		n.sessions = append(n.sessions, resp.Header.Get(sessionHeader))
	}
	return resp, err
}

func TestModels(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	want := "anthropic anthropic/m gemini gemini/m openai-chat openai-chat/m openai-responses openai-responses/m"
	var fromOpenAI, fromClaude []string
	o := s.sdk(sdkConfig{name: "openai-go"}).(*openAI)
	page, err := o.Models.List(s.ctx)
	s.Must(err)
	for _, m := range page.Data {
		fromOpenAI = append(fromOpenAI, m.ID)
	}
	pager := s.sdk(sdkConfig{}).(*claude).Models.ListAutoPaging(s.ctx, anthropic.ModelListParams{})
	for pager.Next() {
		fromClaude = append(fromClaude, pager.Current().ID)
	}
	if strings.Join(fromOpenAI, " ") != want || strings.Join(fromClaude, " ") != want {
		t.Errorf("models = %v and %v (%v), want %s", fromOpenAI, fromClaude, pager.Err(), want)
	}
	if m, err := o.Models.Get(s.ctx, "gemini/m"); err != nil || m.ID != "gemini/m" {
		t.Errorf("one model = %+v, %v", m, err)
	}
	s.do(http.MethodGet, "/v1/models/none", "", "Anthropic-Version", "2023-06-01").want(http.StatusNotFound, "not_found_error")
}
