package explain

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/content"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// maxExcerpts bounds the blocks quoted from one input or reply. The last ones are kept.
	maxExcerpts = 50
	// reminderBytes is how much of a tool call's arguments is repeated with its result.
	reminderBytes = 200
)

// Excerpt is the beginning of one block of a message.
type Excerpt struct {
	From llm.Role `json:"from"`
	// Earlier marks a message that the client put into the history, and that was not made in this session.
	Earlier bool          `json:"earlier,omitempty"`
	Type    llm.BlockType `json:"type"`
	// Name is that of a called or answered tool, of a document, or a native block's own type.
	Name    string `json:"name,omitempty"`
	Text    string `json:"text"`
	Cut     bool   `json:"cut,omitempty"` // the text goes on
	IsError bool   `json:"isError,omitempty"`

	// ToolCallID is set on a tool call and on its result. A result also has the beginning of the call's Arguments.
	ToolCallID string `json:"toolCallId,omitempty"`
	Arguments  string `json:"arguments,omitempty"`

	// Of an image or a document. Bytes and Digest are set if its data is in the log.
	MediaType string `json:"mediaType,omitempty"`
	Bytes     int    `json:"bytes,omitempty"`
	Digest    string `json:"digest,omitempty"`

	// Skipped counts the blocks before this one that are left out.
	Skipped int `json:"skipped,omitempty"`
}

// quoter makes excerpts of up to limit bytes each, and none if that is 0.
type quoter struct {
	limit   int
	earlier bool
	asked   askedTools
}

// askedTools has the tool calls that a result may answer, by their ids.
type askedTools map[string]llm.Block

// after returns the tool calls that may be answered after an event.
func (asked askedTools) after(e events.Event) askedTools {
	if e.Type() == events.TypeMessage {
		asked = nil
	}
	for b := range content.Blocks(e) {
		if b.Type == llm.BlockToolCall {
			if asked == nil {
				asked = askedTools{}
			}
			asked[b.ID] = b
		}
	}
	return asked
}

func (q quoter) append(list []Excerpt, from llm.Role, blocks []llm.Block) []Excerpt {
	if q.limit == 0 {
		return list
	}
	for _, b := range blocks {
		list = append(list, q.excerpt(from, b))
		if len(list) > maxExcerpts {
			list[1].Skipped = list[0].Skipped + 1
			list = slices.Delete(list, 0, 1)
		}
		// A result's own excerpt has its text. Whatever else it holds follows.
		list = q.append(list, from, slices.DeleteFunc(slices.Clone(b.Content), func(b llm.Block) bool { return b.Type == llm.BlockText }))
	}
	return list
}

func (q quoter) excerpt(from llm.Role, b llm.Block) Excerpt {
	x := Excerpt{From: from, Earlier: q.earlier, Type: b.Type, Name: b.Name, MediaType: b.MediaType, IsError: b.IsError}
	text := cmp.Or(b.Text, b.Arguments, b.URL, llm.Message{Content: b.Content}.Text())
	switch b.Type {
	case llm.BlockToolCall:
		x.ToolCallID = b.ID
	case llm.BlockToolResult:
		call := q.asked[b.ToolCallID]
		x.ToolCallID, x.Name = b.ToolCallID, call.Name
		x.Arguments, _ = beginning(call.Arguments, reminderBytes)
	case llm.BlockNative:
		var native struct{ Type string }
		_ = json.Unmarshal([]byte(b.Native.JSON), &native) // one with no type stays unnamed
		x.Name, text = native.Type, string(b.Native.JSON)
	}
	if b.Data != "" {
		x.Bytes, x.Digest = base64.RawStdEncoding.DecodedLen(len(strings.TrimRight(b.Data, "="))), content.Digest(b)
	}
	x.Text, x.Cut = beginning(text, q.limit)
	return x
}

// beginning returns a copy, so that an excerpt does not keep the whole text in memory.
func beginning(text string, limit int) (part string, cut bool) {
	if len(text) > limit {
		return strings.Clone(strings.ToValidUTF8(text[:limit], "")), true
	}
	return strings.Clone(text), false
}
