package wire

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Arrange returns a history in the order that every provider wants. What
// answers an assistant message comes straight after it, as one user message of
// tool results in the order of the calls, each with its call's Name.
//
// A call whose id the provider would refuse, or which an earlier call has used,
// gets another; a message with replay state keeps its ids, since the state may
// refer to them. The new id depends only on what came before, so that a cached
// prefix stays the same from turn to turn.
func Arrange(messages []llm.Message, accepts func(m *llm.Message, id string) bool) []llm.Message {
	h := history{accepts: accepts, out: make([]llm.Message, 0, len(messages)), used: map[string]int{}, calls: map[string][]call{}}
	for len(messages) > 0 {
		if messages[0].Role == llm.RoleAssistant {
			h.addAssistant(messages[0])
			messages = messages[1:]
			continue
		}
		run := slices.IndexFunc(messages, func(m llm.Message) bool { return m.Role == llm.RoleAssistant })
		if run < 0 {
			run = len(messages)
		}
		h.addInput(messages[:run])
		messages = messages[run:]
	}
	return h.out
}

type history struct {
	accepts func(*llm.Message, string) bool
	out     []llm.Message
	used    map[string]int    // how often each id has been seen
	calls   map[string][]call // unanswered, by the id that they came with
	count   int
}

type call struct {
	id, name string
	position int
}

func (h *history) addAssistant(m llm.Message) {
	m.Content = slices.Clone(m.Content)
	first := h.count
	for i, b := range m.Content {
		if b.Type != llm.BlockToolCall {
			continue
		}
		if m.Source.ReplayState == nil && (h.used[b.ID] > 0 || !h.accepts(&m, b.ID)) {
			m.Content[i].ID = substituteID(b.ID, h.used[b.ID])
		}
		h.used[b.ID]++
		waiting := h.calls[b.ID]
		if len(waiting) > 0 && waiting[0].position < first {
			waiting = nil // an earlier message's, never answered
		}
		h.calls[b.ID] = append(waiting, call{m.Content[i].ID, b.Name, h.count})
		h.count++
	}
	h.out = append(h.out, m)
}

// substituteID returns nine letters and digits, the one form that every provider accepts.
func substituteID(id string, repeat int) string {
	sum := sha256.Sum256([]byte(strconv.Itoa(repeat) + " " + id))
	return base32.StdEncoding.EncodeToString(sum[:])[:9]
}

func (h *history) addInput(messages []llm.Message) {
	var results []llm.Block
	var rest []llm.Message
	positions := map[string]int{}
	for _, m := range messages {
		var others []llm.Block
		for _, b := range m.Content {
			if b.Type != llm.BlockToolResult {
				others = append(others, b)
				continue
			}
			if waiting := h.calls[b.ToolCallID]; len(waiting) > 0 {
				h.calls[b.ToolCallID] = waiting[1:]
				b.ToolCallID, b.Name = waiting[0].id, waiting[0].name
				positions[b.ToolCallID] = waiting[0].position
			}
			results = append(results, b)
		}
		if others != nil {
			rest = append(rest, llm.Message{Role: m.Role, Content: others})
		}
	}
	if results != nil {
		slices.SortStableFunc(results, func(a, b llm.Block) int { return cmp.Compare(positions[a.ToolCallID], positions[b.ToolCallID]) })
		h.out = append(h.out, llm.User(results...))
	}
	h.out = append(h.out, rest...)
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
	if raw[0] == '{' && json.Valid(raw) {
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
