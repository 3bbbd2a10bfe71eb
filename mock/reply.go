package mock

import (
	"cmp"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"
)

type blockKind int

const (
	textBlock blockKind = iota
	reasoningBlock
	hiddenBlock // reasoning that is only private state
	toolBlock
)

// block is one part of a reply, in no dialect yet.
type block struct {
	kind     blockKind
	index    int
	content  string // text, reasoning or arguments
	id, name string // of a tool call
}

// reply is what a step has to say, in no dialect yet.
type reply struct {
	token       string // unique to the request; part of every id
	model       string
	created     int64
	blocks      []block
	private     string
	truncated   bool // ends at the token limit
	callsTools  bool
	reportUsage bool

	inputTokens, outputTokens, reasoningTokens int
}

// plan settles the reply, and notes it among the facts before anything is sent.
func (x *exchange) plan(token string) {
	step, facts := x.step, &x.facts
	facts.Behaviour = step.Behaviour
	facts.Text, facts.Reasoning, facts.ToolCalls = content(step, x.server.config.Text, token)

	r := reply{
		token: token, model: facts.Model, created: facts.Received.Unix(),
		truncated: step.is(MaxTokens), callsTools: len(facts.ToolCalls) > 0,
		reportUsage: x.call.StreamOptions.IncludeUsage,
		inputTokens: tokens(facts.BodyBytes), reasoningTokens: tokens(len(facts.Reasoning)),
	}
	add := func(b block) {
		b.index = len(r.blocks)
		r.blocks = append(r.blocks, b)
		r.outputTokens += tokens(len(b.content))
	}
	if facts.Reasoning != "" {
		add(block{kind: reasoningBlock, content: facts.Reasoning})
	} else if r.callsTools {
		add(block{kind: hiddenBlock})
	}
	if len(r.blocks) > 0 {
		sum := sha512.Sum384([]byte(token))
		r.private = base64.StdEncoding.EncodeToString(sum[:])
	}
	if facts.Text != "" {
		add(block{kind: textBlock, content: facts.Text})
	}
	for i := range facts.ToolCalls {
		c := &facts.ToolCalls[i]
		c.ID = cmp.Or(c.ID, fmt.Sprintf("%s%s_%d", x.dialect.callPrefix, token, i))
		add(block{kind: toolBlock, content: c.Arguments, id: c.ID, name: c.Name})
	}

	x.reply = r
	facts.Private, facts.InputTokens, facts.OutputTokens = r.private, r.inputTokens, r.outputTokens
	if facts.Dialect == OpenAIChat && facts.Reasoning != "" {
		facts.Private = facts.Reasoning
	}
}

// content says what a step streams, given the server's usual text.
func content(step Step, usual, token string) (text, reasoning string, calls []ToolCall) {
	text, reasoning, calls = cmp.Or(step.Text, usual), step.Reasoning, slices.Clone(step.ToolCalls)
	switch {
	case step.is(PartialDisconnect, PartialEOF, InStreamError):
		return text[:wholeRunes(text, (len(text)+1)/2)], reasoning, calls
	case step.is(Stall):
		return step.Text, reasoning, calls
	case step.is(ReasoningSuccess):
		reasoning = cmp.Or(reasoning, "Let me think about request "+token+" before I answer.")
	case step.is(ToolCallSuccess):
		if len(calls) == 0 {
			calls = []ToolCall{{Name: DefaultToolName, Arguments: DefaultToolArguments}}
		}
	case !step.is(Success, SlowSuccess, MaxTokens, SplitBytes, WrongContentType, MalformedJSON, MalformedEvent):
		return "", "", nil
	}
	if len(calls) > 0 {
		text = step.Text
	}
	return text, reasoning, calls
}

func tokens(bytes int) int { return (bytes + 3) / 4 }

// deltas cuts text into pieces of size bytes. With no size the pieces are words, and they grow
// with the text, up to about 1 KiB, so that a long one is not a million events.
func deltas(text string, size int) iter.Seq[string] {
	const longestWord = 12
	least := min(len(text)/1000, 1024)
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			n := size
			if n <= 0 {
				from := min(least+1, len(rest))
				n = min(from+longestWord, len(rest))
				if space := strings.IndexByte(rest[from:n], ' '); space >= 0 {
					n = from + space
				}
			}
			n = wholeRunes(rest, n)
			if !yield(rest[:n]) {
				return
			}
			rest = rest[n:]
		}
	}
}

// wholeRunes rounds n up to the end of a character of s, and down to the end of s.
func wholeRunes(s string, n int) int {
	for n < len(s) && !utf8.RuneStart(s[n]) {
		n++
	}
	return min(n, len(s))
}

// stopReason chooses among a dialect's words for why a reply ended.
func (r *reply) stopReason(normal, toolCalls, truncated string) string {
	switch {
	case r.truncated:
		return truncated
	case r.callsTools:
		return toolCalls
	}
	return normal
}
