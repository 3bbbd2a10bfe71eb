package anthropic

import (
	"cmp"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// usage has pointers where an event that leaves a count out differs from one that says 0.
type usage struct {
	Type       string      `json:"type"` // of an iteration
	Input      *wire.Count `json:"input_tokens"`
	CacheRead  *wire.Count `json:"cache_read_input_tokens"`
	CacheWrite *wire.Count `json:"cache_creation_input_tokens"`
	Output     wire.Count  `json:"output_tokens"`
	Details    struct {
		Thinking wire.Count `json:"thinking_tokens"`
	} `json:"output_tokens_details"`
	Iterations []usage `json:"iterations"`
}

func count(c *wire.Count) int {
	if c == nil {
		return 0
	}
	return c.Int()
}

// revise takes the counts that a later event restates. Proxies that restate none write 0 for all.
func (u *usage) revise(later *usage) {
	if count(later.Input)+count(later.CacheRead)+count(later.CacheWrite) > 0 {
		u.Input, u.CacheRead, u.CacheWrite = cmp.Or(later.Input, u.Input), cmp.Or(later.CacheRead, u.CacheRead), cmp.Or(later.CacheWrite, u.CacheWrite)
	}
	u.Output = cmp.Or(later.Output, u.Output)
	u.Details.Thinking = cmp.Or(later.Details.Thinking, u.Details.Thinking)
	if later.Iterations != nil {
		u.Iterations = later.Iterations
	}
}

func (u *usage) counts() llm.Usage {
	sum := llm.Usage{
		InputTokens: count(u.Input), CacheReadTokens: count(u.CacheRead), CacheWriteTokens: count(u.CacheWrite),
		OutputTokens: u.Output.Int(), ReasoningTokens: u.Details.Thinking.Int(),
	}
	// These passes are billed, but left out of the totals.
	for _, pass := range u.Iterations {
		if pass.Type == "compaction" || pass.Type == "advisor_message" {
			sum = sum.Add(pass.counts())
		}
	}
	return sum
}
