package wire

import (
	"cmp"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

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
func MarkedResultText(result llm.Block) string {
	text := ResultText(result)
	if result.IsError && !strings.EqualFold(text[:min(len(text), len("error"))], "error") {
		return "Error: " + text
	}
	return text
}

// ResultImages returns the images of a tool result.
func ResultImages(result llm.Block) []llm.Block {
	var images []llm.Block
	for _, b := range result.Content {
		if b.Type == llm.BlockImage {
			images = append(images, b)
		}
	}
	return images
}

// ImageURL returns an image's URL, or its data as one.
func ImageURL(image llm.Block) string {
	if image.URL != "" {
		return image.URL
	}
	return "data:" + image.MediaType + ";base64," + image.Data
}

// Inline turns an image given as a data URL into one given as data.
func Inline(image llm.Block) llm.Block {
	if rest, ok := strings.CutPrefix(image.URL, "data:"); ok {
		if mediaType, data, ok := strings.Cut(rest, ";base64,"); ok {
			image.URL, image.MediaType, image.Data = "", mediaType, data
		}
	}
	return image
}

// ArgumentsObject returns a call's arguments for a dialect that takes only an
// object. Anything else is wrapped, so that the model still sees what it wrote.
func ArgumentsObject(arguments string) json.RawMessage {
	raw := []byte(cmp.Or(strings.TrimSpace(arguments), "{}"))
	if raw[0] == '{' && !rawjson.DeeperThan(raw, llm.MaxNesting) && json.Valid(raw) {
		return raw
	}
	return Marshal(map[string]string{"INVALID_JSON": arguments})
}

// Reminder marks mid-conversation instructions, for a dialect that must put them in a user turn.
func Reminder(text string) string { return "<system>\n" + text + "\n</system>" }

// Blank stands in for no text where a provider refuses that.
const Blank = "(empty)"

// AppendItems appends items of replay state to a list that also holds a dialect's own types.
func AppendItems(list []any, items []json.RawMessage) []any {
	for _, item := range items {
		list = append(list, item)
	}
	return list
}

// ImagesAfterResults returns the images of tool results, each result's under a
// caption, for a dialect whose results hold only text. They go in a user message.
func ImagesAfterResults(results []llm.Block) []llm.Block {
	var blocks []llm.Block
	for _, result := range results {
		if images := ResultImages(result); images != nil {
			blocks = append(append(blocks, llm.Text("From the tool call "+result.Name+" ("+result.ToolCallID+"):")), images...)
		}
	}
	return blocks
}
