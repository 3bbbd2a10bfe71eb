package wire

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/adapt"
)

// Partition returns the blocks of one type, and the others. Either may be its argument, so do not write through them.
func Partition(blocks []llm.Block, kind llm.BlockType) (matching, others []llm.Block) {
	if len(blocks) == 1 { // as in most messages of a long history, which then cost no copy
		if blocks[0].Type == kind {
			return slices.Clip(blocks), nil
		}
		return nil, slices.Clip(blocks)
	}
	for _, b := range blocks {
		if b.Type == kind {
			matching = append(matching, b)
		} else {
			others = append(others, b)
		}
	}
	return matching, others
}

// ResultText joins the text of a tool result.
func ResultText(result llm.Block) string {
	var parts []string
	for _, b := range result.Content {
		if b.Type == llm.BlockText {
			parts = append(parts, b.Text)
		}
	}
	return strings.Join(parts, "\n")
}

// MarkedResultText is ResultText for a dialect that has no field to say that a tool failed.
func (t *Translation) MarkedResultText(result llm.Block) string {
	text := ResultText(result)
	if result.IsError && !strings.EqualFold(text[:min(len(text), len("error"))], "error") {
		t.Change("messages", llm.Added, `a failed tool result begins "Error: "`)
		return "Error: " + text
	}
	return text
}

// PlainText returns the text of a document that is nothing else.
func PlainText(document llm.Block) (text string, ok bool) {
	if document.Text != "" || !strings.HasPrefix(document.MediaType, "text/") || document.URL != "" {
		return document.Text, document.Text != ""
	}
	decoded, err := base64.StdEncoding.DecodeString(document.Data)
	return string(decoded), err == nil && utf8.Valid(decoded)
}

// DocumentAsText returns a plain document as text under its name, for a dialect whose documents are files.
// It returns any other block as it is.
func (t *Translation) DocumentAsText(b llm.Block) llm.Block {
	if b.Type != llm.BlockDocument {
		return b
	}
	text, plain := PlainText(Inline(b))
	if !plain {
		return b
	}
	t.Change("messages", llm.Replaced, "a plain-text document is sent as text")
	if b.Name != "" {
		text = b.Name + "\n\n" + text
	}
	return llm.Block{Type: llm.BlockText, Text: text, Cache: b.Cache}
}

// FileName returns a document's name for OpenAI, which needs one.
func FileName(document llm.Block) string { return cmp.Or(document.Name, "document.pdf") }

// MediaURL returns the URL of an image or document, or its data as one.
func MediaURL(b llm.Block) string {
	if b.URL != "" {
		return b.URL
	}
	return "data:" + b.MediaType + ";base64," + b.Data
}

// Inline turns an image or document given as a data URL into one given as data.
func Inline(b llm.Block) llm.Block {
	if rest, ok := strings.CutPrefix(b.URL, "data:"); ok {
		if mediaType, data, _ := strings.Cut(rest, ";base64,"); mediaType != "" && data != "" {
			b.URL, b.MediaType, b.Data = "", mediaType, data
		}
	}
	return b
}

// Arguments returns a call's arguments for a dialect that takes only an object.
func (t *Translation) Arguments(call llm.Block) json.RawMessage {
	object, wrapped := codec.ArgumentsObject(call.Arguments)
	if wrapped {
		t.Change("messages", llm.Replaced, "a tool call's arguments that are not a JSON object are wrapped in one")
	}
	return object
}

// Reminder marks mid-conversation instructions, for a dialect that must put them in a user turn.
func (t *Translation) Reminder(m llm.Message) string {
	text, reason := adapt.Reminder(m)
	t.Change("messages", llm.Replaced, reason)
	return text
}

// Blank returns what stands in for no text where a provider refuses that.
func (t *Translation) Blank() string {
	t.Change("messages", llm.Added, `"(empty)" stands where the provider needs some text`)
	return "(empty)"
}

// AppendItems appends items of replay state to a list that also holds a dialect's own types.
func AppendItems(list []any, items []json.RawMessage) []any {
	for _, item := range items {
		list = append(list, item)
	}
	return list
}

// MediaAfterResults returns the images and documents of tool results, each result's under
// a caption, for a dialect whose results hold only text. They go in a user message.
func (t *Translation) MediaAfterResults(results []llm.Block) []llm.Block {
	var blocks []llm.Block
	for _, result := range results {
		if _, media := Partition(result.Content, llm.BlockText); media != nil {
			t.Change("messages", llm.Replaced, "a tool result's images and documents follow it in a user message")
			blocks = append(append(blocks, llm.Text("From the tool call "+result.Name+" ("+result.ToolCallID+"):")), media...)
		}
	}
	return blocks
}
