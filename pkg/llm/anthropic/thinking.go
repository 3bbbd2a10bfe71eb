package anthropic

import (
	"fmt"
	"regexp"

	"github.com/llmbus/llmbus/internal/rawjson"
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

// setMaxTokens supplies the limit that Anthropic requires, and which includes the thinking.
func (r *request) setMaxTokens(t *wire.Translation) {
	r.MaxTokens = t.Options.MaxTokens
	if r.MaxTokens > 0 || rawjson.Member(t.Options.Extra[llm.Anthropic], "max_tokens") != nil {
		return
	}
	r.MaxTokens = answerTokens + wire.Budget(t.Options)
	if adaptiveModel.MatchString(t.Model) {
		r.MaxTokens = adaptiveTokens
	}
	t.Change("options.maxTokens", llm.Added, fmt.Sprintf("Anthropic requires a limit, so it is %d", r.MaxTokens))
}

// needsBudget reports whether the request would ask for thinking by a budget, given what the client's own spelling means.
func needsBudget(t *wire.Translation, meant llm.Options) bool {
	if meant.ReasoningEffort != "" || meant.ReasoningBudget > 0 {
		return meant.ReasoningBudget > 0
	}
	return wire.Budget(t.Options) > 0 && !adaptiveModel.MatchString(t.Model)
}

func (r *request) setThinking(t *wire.Translation) error {
	o := t.Options
	switch budget := wire.Budget(o); {
	case o.ReasoningEffort == "none":
		r.Thinking = rawjson.Marshal(thinking{Type: "disabled"})
	case budget == 0:
	case adaptiveModel.MatchString(t.Model):
		r.Thinking = rawjson.Marshal(thinking{Type: "adaptive", Display: "summarized"})
		r.OutputConfig.Effort = t.Effort()
		if o.ReasoningEffort == "minimal" {
			r.OutputConfig.Effort = "low"
			t.Change("options.reasoningEffort", llm.Replaced, "the model's lowest effort is low")
		}
	default:
		if o.ReasoningBudget == 0 && budget >= r.MaxTokens {
			budget = max(r.MaxTokens/2, smallestBudget)
		}
		if budget < smallestBudget || budget >= r.MaxTokens {
			return llm.Unsupported("options.reasoningBudget", "it is %d, or options.reasoningEffort needs that, and must be at least %d and below options.maxTokens (%d)",
				budget, smallestBudget, r.MaxTokens)
		}
		if o.ReasoningBudget == 0 {
			t.Change("options.reasoningEffort", llm.Replaced, fmt.Sprintf("the model takes a budget, so it is %d tokens", budget))
		}
		r.Thinking = rawjson.Marshal(thinking{Type: "enabled", BudgetTokens: budget})
	}
	return nil
}
