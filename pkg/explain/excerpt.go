package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

// maxExcerpts bounds the blocks quoted from one input or reply. The last ones are kept.
const maxExcerpts = 50

// Excerpt is the beginning of one block of a message.
type Excerpt struct {
	// From is the message's role, or "history" for one that stands in for earlier messages.
	From    string        `json:"from"`
	Type    llm.BlockType `json:"type"`
	Name    string        `json:"name,omitempty"` // a called tool, or an image's media type
	Text    string        `json:"text"`
	Cut     bool          `json:"cut,omitempty"` // the text goes on
	IsError bool          `json:"isError,omitempty"`
	// Skipped counts the blocks before this one that are left out.
	Skipped int `json:"skipped,omitempty"`
}

func appendExcerpts(list []Excerpt, m llm.Message, as string, limit int) []Excerpt {
	if limit == 0 {
		return list
	}
	for _, b := range m.Content {
		x := Excerpt{From: cmp.Or(as, string(m.Role)), Type: b.Type, Name: cmp.Or(b.Name, b.MediaType), IsError: b.IsError}
		text := cmp.Or(b.Text, b.Arguments, b.URL, llm.Message{Content: b.Content}.Text())
		if x.Cut = len(text) > limit; x.Cut {
			text = strings.ToValidUTF8(text[:limit], "")
		}
		x.Text = strings.Clone(text) // or the excerpt would keep the whole in memory
		if list = append(list, x); len(list) > maxExcerpts {
			list[1].Skipped = list[0].Skipped + 1
			list = slices.Delete(list, 0, 1)
		}
	}
	return list
}

// replyQuoter assembles the beginning of each block of an attempt.
type replyQuoter struct {
	limit     int
	assembler llm.Assembler
	bytes     map[int]int // by block
}

func (q *replyQuoter) push(chunk *llm.Chunk) {
	if q.limit == 0 {
		return
	}
	if q.bytes == nil {
		q.bytes = map[int]int{}
	}
	if q.bytes[chunk.Index] <= q.limit {
		q.bytes[chunk.Index] += len(chunk.Text) + len(chunk.ArgumentsDelta)
		q.assembler.Push(*chunk)
	}
}

func (q *replyQuoter) excerpts() []Excerpt {
	return appendExcerpts(nil, llm.Message{Role: llm.RoleAssistant, Content: q.assembler.Reply().Content}, "", q.limit)
}
