package wire

import "github.com/llmbus/llmbus/pkg/llm"

// Count is a number of tokens, which some servers write with a fraction.
type Count float64

// Int returns the count, kept within what can be summed.
func (c Count) Int() int { return int(min(max(c, 0), 1<<30)) }

// OpenAIUsage is usage as both OpenAI dialects count it: the input includes
// the cache counts and the output includes reasoning, except where it does not.
type OpenAIUsage struct {
	Input, Output, Total, CacheRead, CacheWrite, Reasoning Count
}

// Disjoint returns the counts as llm.Usage defines them.
func (u OpenAIUsage) Disjoint() llm.Usage {
	input, output, reasoning := u.Input, u.Output, u.Reasoning
	cached := u.CacheRead + u.CacheWrite
	uncounted := u.Total - input - output
	if cached <= input && (cached == 0 || uncounted != cached || uncounted == reasoning) {
		input -= cached
	} else {
		uncounted -= cached // the input left the cache counts out
	}
	switch {
	case uncounted > 0 && input+cached > 0: // xAI and Gemini count reasoning in the total only
		output += uncounted
		reasoning = max(reasoning, uncounted)
	case reasoning > output:
		reasoning = output
	}
	return llm.Usage{
		InputTokens: input.Int(), OutputTokens: output.Int(), ReasoningTokens: reasoning.Int(),
		CacheReadTokens: u.CacheRead.Int(), CacheWriteTokens: u.CacheWrite.Int(),
	}
}
