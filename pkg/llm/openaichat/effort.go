package openaichat

import (
	"cmp"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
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

func (v vendor) effort(o llm.Options) effort {
	level := wire.Effort(o)
	on := level != "none"
	switch {
	case level == "":
		return effort{}
	case v.openRouter && o.ReasoningBudget > 0:
		return effort{Reasoning: &reasoningLimit{MaxTokens: o.ReasoningBudget}}
	case v.openRouter:
		return effort{Reasoning: &reasoningLimit{Effort: level}}
	case v.thinkingSwitch && on:
		return effort{Thinking: &thinkingSwitch{"enabled"}, ReasoningEffort: cmp.Or(nearestLevel[level], level)}
	case v.thinkingSwitch:
		return effort{Thinking: &thinkingSwitch{"disabled"}}
	case v.thinkingBudget:
		return effort{EnableThinking: &on, ThinkingBudget: wire.Budget(o)}
	case v.highOrNone && on:
		return effort{ReasoningEffort: "high"}
	default:
		return effort{ReasoningEffort: level}
	}
}
