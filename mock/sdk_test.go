package mock_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/llmbus/llmbus/mock"
)

// reading is what a client made of a reply.
type reading struct {
	Text, Reasoning, Private string
	Calls                    []mock.ToolCall
	Stop                     string
	Input, Output            int
}

// A reader makes one call, with up to retries retries by the client itself.
type reader func(ctx context.Context, c *http.Client, s *mock.Server, retries int) (reading, error)

var readers = map[mock.Dialect]reader{
	mock.OpenAIChat: readChat, mock.OpenAIResponses: readResponses, mock.Anthropic: readAnthropic, mock.Gemini: readGemini,
}

func openAIClient(c *http.Client, s *mock.Server, retries int) *openai.Client {
	client := openai.NewClient(option.WithBaseURL(s.URL+"/v1"), option.WithAPIKey("key"),
		option.WithHTTPClient(c), option.WithMaxRetries(retries))
	return &client
}

func readChat(ctx context.Context, c *http.Client, s *mock.Server, retries int) (r reading, _ error) {
	stream := openAIClient(c, s, retries).Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{
		Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
		StreamOptions: openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	})
	defer stream.Close()
	var whole openai.ChatCompletionAccumulator
	for stream.Next() {
		if !whole.AddChunk(stream.Current()) {
			return r, errors.New("the accumulator refused a chunk")
		}
		for _, choice := range stream.Current().Choices {
			extra := decode[struct {
				Reasoning string                  `json:"reasoning_content"`
				Details   []struct{ Data string } `json:"reasoning_details"`
			}](choice.Delta.RawJSON())
			r.Reasoning += extra.Reasoning
			r.Private += extra.Reasoning
			for _, detail := range extra.Details {
				r.Private += detail.Data
			}
		}
	}
	for _, choice := range whole.Choices {
		r.Text, r.Stop = choice.Message.Content, choice.FinishReason
		for _, call := range choice.Message.ToolCalls {
			r.Calls = append(r.Calls, mock.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
		}
	}
	r.Input, r.Output = int(whole.Usage.PromptTokens), int(whole.Usage.CompletionTokens)
	return r, stream.Err()
}

func readResponses(ctx context.Context, c *http.Client, s *mock.Server, retries int) (r reading, _ error) {
	stream := openAIClient(c, s, retries).Responses.NewStreaming(ctx, responses.ResponseNewParams{
		Model: "m", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("hi")},
	})
	defer stream.Close()
	var arguments string
	for stream.Next() {
		switch event := stream.Current(); event.Type {
		case "response.output_text.delta":
			r.Text += event.AsResponseOutputTextDelta().Delta
		case "response.reasoning_summary_text.delta":
			r.Reasoning += event.AsResponseReasoningSummaryTextDelta().Delta
		case "response.function_call_arguments.delta":
			arguments += event.AsResponseFunctionCallArgumentsDelta().Delta
		case "response.output_item.done":
			if event.Item.Type == "function_call" {
				call := event.Item.AsFunctionCall()
				if call.Arguments != arguments {
					return r, fmt.Errorf("arguments are %q, but their deltas were %q", call.Arguments, arguments)
				}
				r.Calls, arguments = append(r.Calls, mock.ToolCall{ID: call.CallID, Name: call.Name, Arguments: call.Arguments}), ""
			}
		case "response.completed", "response.incomplete":
			whole := event.Response
			if whole.OutputText() != r.Text {
				return r, fmt.Errorf("text is %q, but its deltas were %q", whole.OutputText(), r.Text)
			}
			for _, item := range whole.Output {
				r.Private += item.EncryptedContent
			}
			r.Stop = strings.TrimSpace(string(whole.Status) + " " + whole.IncompleteDetails.Reason)
			r.Input, r.Output = int(whole.Usage.InputTokens), int(whole.Usage.OutputTokens)
		}
	}
	return r, stream.Err()
}

func readAnthropic(ctx context.Context, c *http.Client, s *mock.Server, retries int) (r reading, _ error) {
	client := anthropic.NewClient(anthropicoption.WithBaseURL(s.URL), anthropicoption.WithAPIKey("key"),
		anthropicoption.WithHTTPClient(c), anthropicoption.WithMaxRetries(retries))
	stream := client.Messages.NewStreaming(ctx, anthropic.MessageNewParams{
		Model: "m", MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
	})
	defer stream.Close()
	var whole anthropic.Message
	for stream.Next() {
		if err := whole.Accumulate(stream.Current()); err != nil {
			return r, err
		}
	}
	for _, b := range whole.Content {
		r.Text, r.Reasoning, r.Private = r.Text+b.Text, r.Reasoning+b.Thinking, r.Private+b.Signature+b.Data
		if b.Type == "tool_use" {
			r.Calls = append(r.Calls, mock.ToolCall{ID: b.ID, Name: b.Name, Arguments: string(b.Input)})
		}
	}
	r.Stop, r.Input, r.Output = string(whole.StopReason), int(whole.Usage.InputTokens), int(whole.Usage.OutputTokens)
	return r, stream.Err()
}

// byDialect pairs values with allDialects.
func byDialect[T any](chat, responses, anthropic, gemini T) map[mock.Dialect]T {
	return map[mock.Dialect]T{mock.OpenAIChat: chat, mock.OpenAIResponses: responses, mock.Anthropic: anthropic, mock.Gemini: gemini}
}

func TestClientsReadWholeReplies(t *testing.T) {
	const awkward = "\"quoted\" <b>100%s</b>\r\n\ndata: [DONE]\n\n\u2028🦊"
	stop := byDialect("stop", "completed", "end_turn", "STOP")
	tools := byDialect("tool_calls", "completed", "tool_use", "STOP")
	length := byDialect("length", "incomplete max_output_tokens", "max_tokens", "MAX_TOKENS")
	a, b := mock.ToolCall{Name: "a", Arguments: `{"q":"one two three"}`}, mock.ToolCall{ID: "mine", Name: "b", Arguments: `{}`}
	cases := []struct {
		step    mock.Step
		stop    map[mock.Dialect]string
		text    string
		reasons bool
		calls   []mock.ToolCall
	}{
		{step: mock.Success, stop: stop, text: mock.DefaultText},
		{step: mock.Say(awkward), stop: stop, text: awkward},
		{step: mock.SlowSuccess.WithPace(time.Millisecond), stop: stop, text: mock.DefaultText},
		{step: mock.SplitBytes, stop: stop, text: mock.DefaultText},
		{step: mock.WrongContentType, stop: stop, text: mock.DefaultText},
		{step: mock.Step{Behaviour: "success", KeepAliveFor: 5 * time.Millisecond}, stop: stop, text: mock.DefaultText},
		{step: mock.Empty, stop: stop},
		{step: mock.MaxTokens, stop: length, text: mock.DefaultText},
		{step: mock.ReasoningSuccess, stop: stop, text: mock.DefaultText, reasons: true},
		{step: mock.Say("so").WithReasoning(awkward), stop: stop, text: "so", reasons: true},
		{step: mock.ToolCallSuccess, stop: tools, calls: []mock.ToolCall{{Name: mock.DefaultToolName, Arguments: mock.DefaultToolArguments}}},
		{step: mock.CallTools(a, b).WithText("both"), stop: tools, text: "both", calls: []mock.ToolCall{a, b}},
		{step: mock.ReasonThenCallTool(a.Name, a.Arguments), stop: tools, reasons: true, calls: []mock.ToolCall{a}},
	}
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		s, client := mock.Start(t), newClient(t)
		issued := map[string]bool{}
		for i, c := range cases {
			s.Script("m", c.step)
			got, err := readers[d](t.Context(), client, s, 0)
			if err != nil {
				t.Fatalf("case %d, %s: %v", i, c.step.Behaviour, err)
			}
			r := ended(t, s, i+1)
			want := reading{c.text, r.Reasoning, r.Private, r.ToolCalls, c.stop[d], r.InputTokens, r.OutputTokens}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("case %d, %s (-want +got):\n%s", i, c.step.Behaviour, diff)
			}
			if r.Text != c.text || r.Dialect != d || r.InputTokens == 0 || (r.Reasoning != "") != c.reasons || len(r.ToolCalls) != len(c.calls) {
				t.Fatalf("case %d: request = %+v", i, r)
			}
			if (r.Private != "") != (c.reasons || c.calls != nil) {
				t.Errorf("case %d: private state = %q", i, r.Private)
			}
			unique := []string{r.ID, r.Private}
			for j, call := range got.Calls {
				if asked := c.calls[j]; call.ID == "" || call.Name != asked.Name || call.Arguments != asked.Arguments || asked.ID != "" && call.ID != asked.ID {
					t.Errorf("case %d: call = %+v, want %+v", i, call, asked)
				}
				unique = append(unique, call.ID)
			}
			for _, id := range unique {
				if id != "" && issued[id] {
					t.Errorf("case %d: %q was issued before", i, id)
				}
				issued[id] = true
			}
		}
	})
}

func TestClientsNeverSeeABrokenReplyFinish(t *testing.T) {
	cases := []struct {
		step   mock.Step
		text   string
		raises bool
	}{
		{mock.ConnectionReset, "", true}, {mock.StreamDisconnect, "", true},
		{mock.PartialDisconnect, "one t", true}, {mock.InStreamError, "one t", true}, {mock.MalformedJSON, "", true},
		{mock.EmptyBody, "", false}, {mock.StreamEOF, "", false}, {mock.PartialEOF, "one t", false},
	}
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		for _, c := range cases {
			got, err := readers[d](t.Context(), newClient(t), mock.Start(t, c.step.WithText("one two 34")), 0)
			if got.Text != c.text || got.Stop != "" || c.raises && err == nil {
				t.Errorf("%s: read %+v, %v; want text %q, no stop, error %v", c.step.Behaviour, got, err, c.text, c.raises)
			}
		}
	})
}

func TestOfficialClientsReadErrors(t *testing.T) {
	for step, want := range map[*mock.Step][2]string{
		&mock.RateLimit:          {"429 requests rate_limit_exceeded", "429 rate_limit_error"},
		&mock.ServerError:        {"500 server_error ", "500 api_error"},
		&mock.ServiceUnavailable: {"503 server_error ", "529 overloaded_error"},
		&mock.AuthError:          {"401 invalid_request_error invalid_api_key", "401 authentication_error"},
		&mock.InvalidRequest:     {"400 invalid_request_error ", "400 invalid_request_error"},
		&mock.ContextOverflow:    {"400 invalid_request_error context_length_exceeded", "400 invalid_request_error"},
		&mock.QuotaExceeded:      {"429 insufficient_quota insufficient_quota", "402 billing_error"},
		&mock.PayloadTooLarge:    {"413 invalid_request_error ", "413 request_too_large"},
	} {
		s := mock.Start(t, *step, *step, *step)
		for i, read := range []reader{readChat, readResponses} {
			_, err := read(t.Context(), newClient(t), s, 0)
			e, ok := errors.AsType[*openai.Error](err)
			if !ok || fmt.Sprint(e.StatusCode, " ", e.Type, " ", e.Code) != want[0] || e.Response.Header.Get("X-Request-Id") != ended(t, s, i+1).ID {
				t.Errorf("%s: openai-go says %v, want %s and the request's id", step.Behaviour, err, want[0])
			}
		}
		_, err := readAnthropic(t.Context(), newClient(t), s, 0)
		e, ok := errors.AsType[*anthropic.Error](err)
		if !ok || fmt.Sprint(e.StatusCode, " ", e.Type()) != want[1] || e.RequestID != ended(t, s, 3).ID {
			t.Errorf("%s: anthropic-sdk-go says %v, want %s and the request's id", step.Behaviour, err, want[1])
		}
	}
}

func TestOfficialClientsWaitAsAskedAndDoNotRetryASpentScript(t *testing.T) {
	const wait = 20 * time.Millisecond
	for _, read := range []reader{readChat, readResponses, readAnthropic} {
		s := mock.Start(t, mock.RateLimit.WithRetryAfter(wait))
		_, err := read(t.Context(), newClient(t), s, 5)
		seen := s.Requests()
		if err == nil || len(seen) != 2 || !strings.Contains(seen[1].Error, "script is spent") {
			t.Fatalf("err = %v after %d requests, want a spent script after 2", err, len(seen))
		}
		if gap := seen[1].Received.Sub(seen[0].Received); gap < wait {
			t.Errorf("retried after %v, want at least %v", gap, wait)
		}
	}
}
