package anthropic

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/adapt"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

type thinking struct {
	Type         string `json:"type"`
	BudgetTokens int    `json:"budget_tokens,omitempty"`
	Display      string `json:"display,omitempty"`
}

const (
	smallestBudget = 1024
	// answerTokens stands in for max_tokens, which is required, where neither the request nor the table gives one.
	answerTokens = 8192
)

// isAdaptive reports whether to ask for thinking by an effort. A Claude that the table does not know is asked as the request was.
func isAdaptive(t *wire.Translation) bool {
	switch facts, asksBudget := t.Facts, t.Options.ReasoningBudget > 0; {
	case facts.Thinking == nil:
		return !asksBudget && slices.Contains(facts.Dialects, string(llm.Anthropic))
	case asksBudget && t.AsSent:
		return false
	default:
		return facts.Thinks(models.ThinkingAdaptive)
	}
}

// setMaxTokens supplies the limit that Anthropic requires, and which includes the thinking.
func (r *request) setMaxTokens(t *wire.Translation) {
	r.MaxTokens = t.Options.MaxTokens
	if r.MaxTokens > 0 || rawjson.Member(t.Options.Extra[llm.Anthropic], "max_tokens") != nil {
		return
	}
	r.MaxTokens = cmp.Or(int(t.Facts.DefaultOutput), answerTokens)
	if !isAdaptive(t) {
		r.MaxTokens += adapt.Budget(t.Options)
	}
	r.MaxTokens = min(r.MaxTokens, cmp.Or(int(t.Facts.MaxOutput), r.MaxTokens))
	t.Change("options.maxTokens", llm.Added, fmt.Sprintf("Anthropic requires a limit, so it is %d", r.MaxTokens))
}

// needsBudget reports whether the request would ask for thinking by a budget.
func needsBudget(t *wire.Translation, meant llm.Options) bool {
	stillAdaptive := meant.ReasoningEffort != "" && meant.ReasoningEffort == t.Options.ReasoningEffort
	return adapt.Budget(t.Options) > 0 && !stillAdaptive && !isAdaptive(t)
}

// setThinking keeps the other members of what a client wrote, such as its display.
func (r *request) setThinking(t *wire.Translation, written []byte) {
	others := rawjson.Parse(written).Without("type", "budget_tokens")
	switch o := t.Options; {
	case o.ReasoningEffort == "none":
		r.Thinking = rawjson.Marshal(thinking{Type: "disabled"})
	case adapt.Budget(o) == 0:
	case isAdaptive(t):
		r.Thinking = rawjson.Overlay(rawjson.Marshal(thinking{Type: "adaptive", Display: "summarized"}), others.JSON())
		r.OutputConfig.Effort = t.Effort()
		if o.ReasoningEffort == "minimal" {
			r.OutputConfig.Effort = "low"
			t.Change("options.reasoningEffort", llm.Replaced, "Anthropic's lowest effort is low")
		}
	case r.MaxTokens <= smallestBudget:
		t.Change("options.reasoningBudget", llm.Dropped, fmt.Sprintf("options.maxTokens leaves no room for the smallest budget, %d", smallestBudget))
	default:
		r.Thinking = rawjson.Overlay(rawjson.Marshal(thinking{Type: "enabled", BudgetTokens: r.budget(t)}), others.JSON())
	}
}

// budget returns one that leaves room for an answer within max_tokens.
func (r *request) budget(t *wire.Translation) int {
	budget := adapt.Budget(t.Options)
	if budget >= r.MaxTokens {
		budget = r.MaxTokens / 2
	}
	budget = max(budget, smallestBudget)
	switch t.Options.ReasoningBudget {
	case budget:
	case 0:
		t.Change("options.reasoningEffort", llm.Replaced, fmt.Sprintf("the model takes a budget, so it is %d tokens", budget))
	default:
		t.Change("options.reasoningBudget", llm.Replaced, fmt.Sprintf("it must be at least %d and below options.maxTokens, so it is %d", smallestBudget, budget))
	}
	return budget
}
