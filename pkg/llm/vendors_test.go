package llm_test

import (
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

func TestReasoningIsAskedForInEachVendorsWords(t *testing.T) {
	for _, c := range []struct{ host, effort, want string }{
		{"api.deepseek.com", "", `{"thinking":null,"reasoning_effort":null}`},
		{"api.deepseek.com", "none", `{"thinking":{"type":"disabled"},"reasoning_effort":null}`},
		{"api.deepseek.com", "xhigh", `{"thinking":{"type":"enabled"},"reasoning_effort":"max"}`},
		{"api.z.ai", "high", `{"thinking":{"type":"enabled"},"reasoning_effort":"high"}`},
		{"dashscope-intl.aliyuncs.com", "none", `{"enable_thinking":false,"thinking_budget":null,"reasoning_effort":null}`},
		{"dashscope-intl.aliyuncs.com", "low", `{"enable_thinking":true,"thinking_budget":2048,"reasoning_effort":null}`},
		{"api.mistral.ai", "low", `{"reasoning_effort":"high"}`},
		{"api.mistral.ai", "none", `{"reasoning_effort":"none"}`},
		{"h.test", "xhigh", `{"thinking":null,"enable_thinking":null,"reasoning_effort":"xhigh"}`},
	} {
		t.Run(c.host+"/"+c.effort, func(t *testing.T) {
			wantFields(t, chat.sendTo(t, "https://"+c.host+"/v1", with(llm.Options{ReasoningEffort: c.effort})).body, c.want)
		})
	}
}

func TestDeepSeekGetsReasoningContentOnEveryReply(t *testing.T) {
	req := history(llm.User(llm.Text("q")), assistant(llm.Text("from elsewhere")), llm.User(llm.Text("and?")))
	contains(t, chat.sendTo(t, "https://api.deepseek.com", req).body, `"content":"from elsewhere","reasoning_content":""`)
}

func TestOnlyOpenAIGetsTheDeveloperRole(t *testing.T) {
	for _, c := range []struct{ host, model, role string }{
		{"api.openai.com", "m", "developer"}, {"h.test", "gpt-5.2", "developer"}, {"h.test", "qwen3", "system"}, {"api.x.ai", "grok-4.3", "system"},
	} {
		req := on(c.model, hello)
		req.System = "Be brief."
		contains(t, responses.sendTo(t, "https://"+c.host+"/v1", req).body, `{"type":"message","role":"`+c.role+`","content":"Be brief."}`)
	}
}
