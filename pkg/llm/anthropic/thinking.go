package anthropic

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type thinking struct {
	Type         string `json:"type"`
	BudgetTokens int    `json:"budget_tokens,omitempty"`
	Display      string `json:"display,omitempty"`
}

const (
	smallestBudget = 1024
	// max_tokens is required. These stand in where a request sets none.
	answerTokens   = 8192
	adaptiveTokens = 32000
)

// adaptiveModel matches Claude 4.6 and later, which take an effort in place of a budget.
var adaptiveModel = regexp.MustCompile(`claude-[a-z]+-(4[-.]([6-9]|\d\d)|[5-9]|\d\d|preview)(\D|$)`)

// setThinking sets thinking and max_tokens, which includes it.
func (r *request) setThinking(o llm.Options, inUnsignedTurn bool) error {
	adaptive, budget := adaptiveModel.MatchString(r.Model), wire.Budget(o)
	r.MaxTokens = cmp.Or(o.MaxTokens, answerTokens+budget)
	if adaptive {
		r.MaxTokens = cmp.Or(o.MaxTokens, adaptiveTokens)
	}
	switch {
	case o.ReasoningEffort == "none":
		r.Thinking = &thinking{Type: "disabled"}
	case budget == 0:
	case adaptive:
		r.Thinking = &thinking{Type: "adaptive", Display: "summarized"}
		if r.OutputConfig.Effort = wire.Effort(o); o.ReasoningEffort == "minimal" {
			r.OutputConfig.Effort = "low"
		}
	case inUnsignedTurn:
		// With a budget, Anthropic refuses to continue a tool loop that it did not open with thinking.
	default:
		if o.ReasoningBudget == 0 && budget >= r.MaxTokens {
			budget = max(r.MaxTokens/2, smallestBudget)
		}
		if budget < smallestBudget || budget >= r.MaxTokens {
			return fmt.Errorf("options.reasoningBudget (%d, or what options.reasoningEffort needs) must be at least %d and below options.maxTokens (%d)",
				budget, smallestBudget, r.MaxTokens)
		}
		r.Thinking = &thinking{Type: "enabled", BudgetTokens: budget}
	}
	return nil
}
