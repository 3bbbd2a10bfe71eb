package adapt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

const (
	effortField = "options.reasoningEffort"
	budgetField = "options.reasoningBudget"
	noEffort    = "none"
)

var effortBudgets = map[string]int{"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32768}

// Budget returns the tokens to think for: those asked for, or else the effort's. It is 0 for neither.
func Budget(o llm.Options) int { return cmp.Or(o.ReasoningBudget, effortBudgets[o.ReasoningEffort]) }

// Effort returns the effort for a budget, from the three levels that most models know.
func Effort(budget int) string {
	switch {
	case budget <= effortBudgets["low"]:
		return "low"
	case budget <= effortBudgets["medium"]:
		return "medium"
	default:
		return "high"
	}
}

// nearestEffort returns the lowest level that is at least the one asked for, or else the highest.
func nearestEffort(asked string, levels []string) string {
	for _, level := range levels {
		if slices.Index(codec.Efforts, level) >= slices.Index(codec.Efforts, asked) {
			return level
		}
	}
	return levels[len(levels)-1]
}

// switchedOff reports whether thinking is off in the words of Anthropic and DeepSeek, which have no neutral form.
func (f *fitting) switchedOff(d llm.Dialect) bool {
	return rawjson.StringAt(f.Options.Extra[d], "thinking", "type") == "disabled"
}

// thinks reports whether the model will think. Where its default is unknown, only a translation assumes that it does.
func (f *fitting) thinks() bool {
	switch o := f.Options; {
	case o.ReasoningEffort == noEffort, f.switchedOff(f.Dialect):
		return false
	case Budget(o) > 0:
		return true
	default:
		return f.Facts.ThinksByDefault == models.Yes || f.Facts.ThinksByDefault == "" && !f.AsSent
	}
}

func (f *fitting) fitThinking() *llm.Failure {
	if f.Dialect == llm.OpenAIChat && len(f.Tools) > 0 && f.Facts.ChatTools.Refused(f.thinks()) {
		if f.Facts.ChatTools == models.No {
			return llm.Unsupported("tools", "the model takes no tools in the openai-chat dialect: give its route the openai-responses dialect")
		}
		f.stopThinking("in the openai-chat dialect the model takes tools only without thinking")
	}
	if f.forcesTool() && f.Facts.ForcedTool == models.WithoutThinking && f.thinks() {
		f.stopThinking("the model can be made to call a tool only without thinking")
	}
	if f.Facts.Thinking != nil {
		f.readSwitch()
		f.fitThinkingMode()
	}
	f.fitEffortExtra()
	return nil
}

func (f *fitting) stopThinking(reason string) {
	f.Options.ReasoningEffort, f.Options.ReasoningBudget = noEffort, 0
	if f.extra("thinking") != nil {
		f.setExtra(nil, "thinking")
	}
	f.Change(effortField, llm.Replaced, reason+", so it is none")
}

// readSwitch makes an effort of a switch that is another dialect's, or that the model refuses.
func (f *fitting) readSwitch() {
	from := cmp.Or(f.Options.Native.Dialect, f.Dialect)
	switch {
	case !f.switchedOff(from), len(f.Facts.Thinking) == 0, Budget(f.Options) > 0:
	case from != f.Dialect:
		f.Options.ReasoningEffort = noEffort
		f.Change(effortField, llm.Added, "the client turned thinking off, so it is none")
	case !f.Facts.Thinks(models.ThinkingOff):
		f.Options.ReasoningEffort = noEffort
		f.setExtra(nil, "thinking")
	}
}

// fitThinkingMode asks for thinking in a way that the model knows.
func (f *fitting) fitThinkingMode() {
	o, facts := &f.Options, f.Facts
	takesEffort := facts.Thinks(models.ThinkingEffort) || facts.Thinks(models.ThinkingAdaptive)
	switch {
	case o.ReasoningEffort == "" && o.ReasoningBudget == 0, o.ReasoningEffort == noEffort && facts.Thinks(models.ThinkingOff):
	case !takesEffort && !facts.Thinks(models.ThinkingBudget):
		o.ReasoningEffort, o.ReasoningBudget = "", 0
		f.Change(effortField, llm.Dropped, "the model does not think")
	case o.ReasoningEffort == noEffort && takesEffort:
		o.ReasoningEffort = "low"
		if len(facts.Efforts) > 0 {
			o.ReasoningEffort = facts.Efforts[0]
		}
		f.Change(effortField, llm.Replaced, "the model cannot stop thinking, so it is "+o.ReasoningEffort)
	case o.ReasoningEffort == noEffort:
		o.ReasoningEffort, o.ReasoningBudget = "", cmp.Or(int(facts.MinBudget), effortBudgets["minimal"])
		f.Change(effortField, llm.Replaced, fmt.Sprintf("the model cannot stop thinking, so it has a budget of %d tokens", o.ReasoningBudget))
	case o.ReasoningBudget > 0 && facts.Thinks(models.ThinkingBudget):
		if budget := f.budgetInRange(o.ReasoningBudget); budget != o.ReasoningBudget {
			o.ReasoningBudget = budget
			f.Change(budgetField, llm.Replaced, fmt.Sprintf("it is outside the model's range, so it is %d", budget))
		}
	case !takesEffort:
		o.ReasoningEffort, o.ReasoningBudget = "", f.budgetInRange(Budget(*o))
		f.Change(effortField, llm.Replaced, fmt.Sprintf("the model takes a budget, so it is %d tokens", o.ReasoningBudget))
	case o.ReasoningEffort == "":
		o.ReasoningEffort, o.ReasoningBudget = f.effortInRange(Effort(o.ReasoningBudget)), 0
		f.Change(budgetField, llm.Replaced, "the model takes an effort, so it is "+o.ReasoningEffort)
	default:
		asked := o.ReasoningEffort
		o.ReasoningEffort, o.ReasoningBudget = f.effortInRange(asked), 0
		if o.ReasoningEffort != asked {
			f.Change(effortField, llm.Replaced, "the model does not know "+asked+", so it is "+o.ReasoningEffort)
		}
	}
}

func (f *fitting) budgetInRange(budget int) int {
	return max(int(f.Facts.MinBudget), min(budget, cmp.Or(int(f.Facts.MaxBudget), budget)))
}

// atMost returns the lower of two efforts. An empty highest is no limit.
func atMost(effort, highest string) string {
	if highest != "" && slices.Index(codec.Efforts, effort) > slices.Index(codec.Efforts, highest) {
		return highest
	}
	return effort
}

func (f *fitting) effortInRange(effort string) string {
	if f.Dialect == llm.OpenAIChat {
		effort = atMost(effort, f.Facts.MaxChatEffort)
	}
	if len(f.Facts.Efforts) == 0 {
		return effort
	}
	return nearestEffort(effort, f.Facts.Efforts)
}

// fitEffortExtra fits an effort that a client gave without asking to think.
func (f *fitting) fitEffortExtra() {
	asked := rawjson.String(f.extra(f.effortExtra...))
	if f.Facts.Efforts == nil || !slices.Contains(codec.Efforts, asked) {
		return
	}
	field := strings.Join(f.effortExtra, ".")
	if len(f.Facts.Efforts) == 0 {
		f.setExtra(nil, f.effortExtra...)
		f.Change(field, llm.Dropped, "the model takes no effort")
		return
	}
	effort := f.effortInRange(asked)
	if f.switchedOff(f.Dialect) {
		effort = atMost(effort, f.Facts.MaxEffortWithoutThinking)
	}
	if effort != asked {
		f.setExtra(rawjson.Quote(effort), f.effortExtra...)
		f.Change(field, llm.Replaced, "the model does not take "+asked+" here, so it is "+effort)
	}
}

const bindingBeta = "thinking-binding-controls-2026-08-01"

// unbindThinking has Anthropic drop, and not refuse, thinking that llmbus sends back after a prompt that has changed since.
// A client of Anthropic's own dialect sends its thinking back itself, and can ask the same.
func (f *fitting) unbindThinking() {
	binding := []string{"thinking", "block_binding"}
	thought := func(m llm.Message) bool {
		return m.Source.ReplayState != nil && slices.ContainsFunc(m.Content, func(b llm.Block) bool { return b.Type == llm.BlockReasoning })
	}
	if f.Facts.BoundThinking != models.Yes || f.Dialect != llm.Anthropic || f.AsSent || f.extra(binding...) != nil || !slices.ContainsFunc(f.Messages, thought) {
		return
	}
	if !f.thinks() { // there is then no place to ask, and without its state the encoder leaves thinking out
		f.Messages = slices.Clone(f.Messages)
		for i, m := range f.Messages {
			if thought(m) {
				f.Messages[i].Source.ReplayState = nil
			}
		}
		return
	}
	f.setExtra([]byte(`{"prefix_mismatch_behavior":"drop_block"}`), binding...)
	betas := map[llm.Dialect][]string{}
	maps.Copy(betas, f.Options.Betas)
	if !slices.Contains(betas[f.Dialect], bindingBeta) {
		betas[f.Dialect] = append(slices.Clip(betas[f.Dialect]), bindingBeta)
	}
	f.Options.Betas = betas
	f.Change("thinking.block_binding", llm.Added, "the provider is asked to drop earlier thinking if the prompt before it has changed")
}
