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
	// From is the message's role, or "history" for one that replaces earlier messages.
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
		x.Cut = len(text) > limit
		if x.Cut {
			text = strings.ToValidUTF8(text[:limit], "")
		}
		x.Text = strings.Clone(text) // or the excerpt would keep the whole in memory
		list = append(list, x)
		if len(list) > maxExcerpts {
			list[1].Skipped = list[0].Skipped + 1
			list = slices.Delete(list, 0, 1)
		}
	}
	return list
}
