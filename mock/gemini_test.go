package mock_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

func readGemini(ctx context.Context, c *http.Client, s *mock.Server, _ int) (r reading, _ error) {
	a := do(c, newRequest(ctx, s, mock.Gemini, "m"))
	for _, data := range payloads(a.body) {
		var chunk struct {
			Error      json.RawMessage
			Candidates []struct {
				FinishReason string
				Content      struct {
					Parts []struct {
						Text             string
						Thought          bool
						ThoughtSignature string
						FunctionCall     *struct {
							ID, Name string
							Args     json.RawMessage
						}
					}
				}
			}
			UsageMetadata struct{ PromptTokenCount, CandidatesTokenCount, ThoughtsTokenCount int }
		}
		if err := json.Unmarshal([]byte(data), &chunk); err != nil {
			return r, err
		}
		if chunk.Error != nil {
			return r, fmt.Errorf("%s", chunk.Error)
		}
		candidate, usage := chunk.Candidates[0], chunk.UsageMetadata
		r.Stop = cmp.Or(candidate.FinishReason, r.Stop)
		r.Input, r.Output = usage.PromptTokenCount, usage.CandidatesTokenCount+usage.ThoughtsTokenCount
		for _, part := range candidate.Content.Parts {
			r.Private += part.ThoughtSignature
			switch call := part.FunctionCall; {
			case call != nil:
				r.Calls = append(r.Calls, mock.ToolCall{ID: call.ID, Name: call.Name, Arguments: string(call.Args)})
			case part.Thought:
				r.Reasoning += part.Text
			default:
				r.Text += part.Text
			}
		}
	}
	return r, a.err
}

func TestGeminiSendsArgumentsAsAnObjectOrNotAtAll(t *testing.T) {
	for arguments, want := range map[string]string{"": "{}", "{\n \"a\": 1\n}": `{"a":1}`, `{"a":`: "", "[]": "", " ": ""} {
		got, err := readGemini(t.Context(), newClient(t), mock.Start(t, mock.CallTool("f", arguments)), 0)
		switch {
		case err != nil:
			t.Errorf("%q: %v", arguments, err)
		case want == "" && (got.Stop != "MALFORMED_FUNCTION_CALL" || got.Calls != nil):
			t.Errorf("%q: read %+v, want MALFORMED_FUNCTION_CALL and no call", arguments, got)
		case want != "" && (len(got.Calls) != 1 || got.Calls[0].Arguments != want):
			t.Errorf("%q: calls = %+v, want arguments %s", arguments, got.Calls, want)
		}
	}
}

func TestGeminiErrors(t *testing.T) {
	for step, want := range map[*mock.Step][]string{
		&mock.RateLimit:          {"429", "RESOURCE_EXHAUSTED", "PerMinute", `"retryDelay":"1s"`},
		&mock.QuotaExceeded:      {"429", "RESOURCE_EXHAUSTED", "PerDay"},
		&mock.ServerError:        {"500", "INTERNAL"},
		&mock.ServiceUnavailable: {"503", "UNAVAILABLE"},
		&mock.AuthError:          {"400", "API_KEY_INVALID"},
		&mock.InvalidRequest:     {"400", "INVALID_ARGUMENT"},
		&mock.ContextOverflow:    {"400", "exceeds the maximum number of tokens"},
		&mock.PayloadTooLarge:    {"413"},
	} {
		a := post(t, mock.Start(t, *step), mock.Gemini, "m")
		if fmt.Sprint(a.status) != want[0] || !json.Valid([]byte(a.body)) || a.header.Get("Retry-After") != "" {
			t.Errorf("%s: got %+v, want status %s, JSON and no Retry-After", step.Behaviour, a, want[0])
		}
		for _, part := range want {
			if !strings.Contains(a.body, part) {
				t.Errorf("%s: body %s lacks %s", step.Behaviour, a.body, part)
			}
		}
	}
}
