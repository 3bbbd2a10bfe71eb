package llm_test

import (
	"cmp"
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

// TestLive calls each vendor whose key variable is set, and so costs a little money.
// LLMBUS_LIVE_MODEL_<VENDOR> chooses another model.
func TestLive(t *testing.T) {
	for _, v := range []struct {
		vendor string
		dialect
		baseURL, keyVariable, model string
		keepsState                  bool // the model always returns private state with a tool call
	}{
		// In this dialect, later models refuse tools while they think.
		{"openai_chat", chat, "", "OPENAI_API_KEY", "gpt-5.2", false},
		{"openai", responses, "", "OPENAI_API_KEY", models.Default("openai"), true},
		{"anthropic", claude, "", "ANTHROPIC_API_KEY", models.Default("anthropic"), true},
		{"gemini", google, "", "GEMINI_API_KEY", models.Default("gemini"), true},
		{"deepseek", chat, "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY", models.Default("deepseek"), true},
		{"openrouter", chat, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "anthropic/claude-haiku-4.5", true},
		{"groq", chat, "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b", true},
		{"mistral", chat, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral-small-latest", false},
		{"xai", responses, "https://api.x.ai/v1", "XAI_API_KEY", "grok-4.3", true},
	} {
		t.Run(v.vendor, func(t *testing.T) {
			if os.Getenv(v.keyVariable) == "" {
				t.Skip(v.keyVariable + " is not set")
			}
			adapter := v.open(t, llm.Endpoint{BaseURL: v.baseURL, APIKeyEnv: v.keyVariable, AttemptTimeout: 3 * time.Minute})
			model := cmp.Or(os.Getenv("LLMBUS_LIVE_MODEL_"+strings.ToUpper(v.vendor)), v.model)
			t.Run("text", func(t *testing.T) {
				got := askLive(t, adapter, on(model, history(llm.User(llm.Text("Reply with the one word: pong")))), llm.FinishStop)
				contains(t, strings.ToLower(got.message().Text()), "pong")
			})
			t.Run("tool", func(t *testing.T) { liveToolLoop(t, adapter, model, "") })
			if v.keepsState {
				t.Run("reasoning", func(t *testing.T) {
					if liveToolLoop(t, adapter, model, "low").ReplayState == nil {
						t.Error("the tool call came with no replay state")
					}
				})
			}
		})
	}
}

func askLive(t *testing.T, adapter llm.Adapter, req llm.Request, want llm.FinishKind) result {
	t.Helper()
	got := collect(t.Context(), t, adapter, req)
	if got.Finish.Kind != want || got.Usage == nil {
		t.Fatalf("finish = %s, %v, usage %v; want %s with usage", got.Finish.Kind, got.Finish.Failure, got.Usage, want)
	}
	return got
}

// liveToolLoop returns the reply that called the tool, once the provider has accepted it back.
func liveToolLoop(t *testing.T, adapter llm.Adapter, model, effort string) result {
	req := llm.Request{
		Model:    model,
		Messages: []llm.Message{llm.User(llm.Text("Use the tool to get the door code for Lisbon, then tell me the code."))},
		Tools: []llm.Tool{{
			Name: "door_code", Description: "Returns the door code of the office in a city.",
			Parameters: json.RawMessage(`{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`),
		}},
		Options: llm.Options{ReasoningEffort: effort},
	}
	first := askLive(t, adapter, req, llm.FinishToolCalls)
	req.Messages = append(req.Messages, first.message())
	for _, c := range first.message().ToolCalls() {
		contains(t, c.Arguments, "Lisbon")
		req.Messages = append(req.Messages, llm.ToolResult(c.ID, llm.Text("742")))
	}
	contains(t, askLive(t, adapter, req, llm.FinishStop).message().Text(), "742")
	return first
}
