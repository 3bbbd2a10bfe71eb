package openaichat

import (
	"regexp"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

// vendor lists where a server refuses what the rest of the family accepts.
type vendor struct {
	*wire.Translation

	openAI           bool // takes ids of at most longestID
	completionTokens bool // wants max_completion_tokens for max_tokens
	noStreamOptions  bool // refuses the field, and sends usage unasked
	shortIDs         bool // takes ids of nine characters only
	mistralTemplate  bool // takes no user message straight after a tool's
	needsReasoning   bool // refuses a reply without reasoning_content, though it may be empty
	needsSignature   bool // refuses a tool call without a thought signature
	openRouter       bool // takes a reasoning budget, and documents by URL
	cacheMarks       bool // takes them
	thinkingSwitch   bool // turns thinking on and off in a field of its own
	thinkingBudget   bool // takes a switch and a budget in place of an effort
	highOrNone       bool // knows no other efforts
}

var shortID = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)

const longestID = 40 // OpenAI's limit

// recognise makes fewer guesses about a request that its client wrote for this server.
func recognise(t *wire.Translation) vendor {
	base, facts := t.Base, t.Facts
	openAI := wire.HostedBy(base, "openai.com", "openai.azure.com")
	mistral := wire.HostedBy(base, "mistral.ai")
	return vendor{
		Translation:      t,
		openAI:           openAI,
		cacheMarks:       t.AsSent || wire.HostedBy(base, "openrouter.ai"),
		completionTokens: openAI && !t.AsSent || facts.CompletionTokens == models.Yes,
		noStreamOptions:  mistral,
		mistralTemplate:  mistral || facts.UserAfterTool == models.No,
		shortIDs:         mistral || facts.ShortCallIDs == models.Yes,
		needsReasoning:   wire.HostedBy(base, "deepseek.com", "moonshot.ai", "moonshot.cn") || facts.NeedsReasoning == models.Yes && !t.AsSent,
		needsSignature:   wire.HostedBy(base, "googleapis.com") || facts.NeedsSignature == models.Yes,
		openRouter:       wire.HostedBy(base, "openrouter.ai"),
		thinkingSwitch:   wire.HostedBy(base, "deepseek.com", "z.ai", "bigmodel.cn") || facts.ThinkingSwitch == models.Yes,
		thinkingBudget:   wire.HostedBy(base, "aliyuncs.com"),
		highOrNone:       mistral,
	}
}

func (v vendor) acceptsID(m *llm.Message, id string) bool {
	switch {
	case m.Source.Model != "" && m.Source.Model == v.Model:
		return true
	case v.shortIDs:
		return shortID.MatchString(id)
	default:
		return len(id) <= longestID || v.AsSent && !v.openAI
	}
}

// marked is wire.Translation.Marked for a server that may take no marks.
func (v vendor) marked(named any, mark llm.CacheMark, native llm.Native) any {
	if !v.cacheMarks {
		mark = ""
	}
	return v.Marked(named, mark, native)
}
