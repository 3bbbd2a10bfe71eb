package openaichat

import (
	"cmp"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/adapt"
)

// effort holds the fields in which one vendor or another is asked to reason.
type effort struct {
	ReasoningEffort string          `json:"reasoning_effort,omitempty"`
	Reasoning       *reasoningLimit `json:"reasoning,omitempty"`
	Thinking        *thinkingSwitch `json:"thinking,omitempty"`
	EnableThinking  *bool           `json:"enable_thinking,omitempty"`
	ThinkingBudget  int             `json:"thinking_budget,omitempty"`
}

type reasoningLimit struct {
	Effort    string `json:"effort,omitempty"`
	MaxTokens int    `json:"max_tokens,omitempty"`
}

type thinkingSwitch struct {
	Type string `json:"type"`
}

// nearestLevel replaces the levels that DeepSeek does not know.
var nearestLevel = map[string]string{"minimal": "low", "xhigh": "max"}

func (v vendor) effort() effort {
	o := v.Options
	switch {
	case o.ReasoningEffort == "" && o.ReasoningBudget == 0:
		return effort{}
	case v.openRouter && o.ReasoningBudget > 0:
		return effort{Reasoning: &reasoningLimit{MaxTokens: o.ReasoningBudget}}
	case v.thinkingBudget:
		if o.ReasoningBudget == 0 {
			v.Change("options.reasoningEffort", llm.Replaced, "the provider takes a switch and a budget")
		}
		return effort{EnableThinking: new(o.ReasoningEffort != "none"), ThinkingBudget: adapt.Budget(o)}
	}
	asked := v.Effort()
	sent := effort{ReasoningEffort: asked}
	switch {
	case v.openRouter && !v.AsSent:
		return effort{Reasoning: &reasoningLimit{Effort: asked}}
	case v.thinkingSwitch && asked == "none":
		sent = effort{Thinking: &thinkingSwitch{"disabled"}}
	case v.thinkingSwitch:
		sent.ReasoningEffort = cmp.Or(nearestLevel[asked], asked)
		if !v.AsSent {
			sent.Thinking = &thinkingSwitch{"enabled"}
		}
	case v.highOrNone && asked != "none":
		sent.ReasoningEffort = "high"
	}
	if sent.ReasoningEffort != asked {
		v.Change("options.reasoningEffort", llm.Replaced, "the provider does not know "+asked+", and gets its nearest setting")
	}
	return sent
}
