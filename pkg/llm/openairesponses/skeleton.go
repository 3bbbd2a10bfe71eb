package openairesponses

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// An item of a reply is one block. The item's skeleton is the rest of it: its id, status and phase, the bounds
// and annotations of its parts, and whatever else it has. That is the block's replay state, since ids mean
// something only to their issuer. A reasoning item's state is the whole item.

// The types of item that have a neutral form.
const (
	messageItem   = "message"
	reasoningItem = "reasoning"
	functionCall  = "function_call"
	customCall    = "custom_tool_call"
)

var blockKinds = map[string]llm.BlockType{
	messageItem: llm.BlockText, reasoningItem: llm.BlockReasoning, functionCall: llm.BlockToolCall, customCall: llm.BlockToolCall,
}

// argumentsMember is where each type of call has its arguments.
var argumentsMember = map[string]string{functionCall: "arguments", customCall: "input"}

// The types of part that hold a reply's text.
const (
	outputText    = "output_text"
	refusalPart   = "refusal"
	summaryText   = "summary_text"
	reasoningText = "reasoning_text"
)

// lengthPrefix, before "text" or "refusal", names the member of a part's skeleton that has the text's length in its place.
const lengthPrefix = "llmbus:"

// unfinished is the state of a server tool's item that was cut off. It would be refused if it came back.
const unfinished = `{"unfinished":true}`

func native(object []byte) llm.Native { return codec.NativeOf(llm.OpenAIResponses, object) }

// kindOf returns the kind of block that an item is.
func kindOf(itemType, callID string) llm.BlockType {
	// xAI lists the searches that it runs itself as calls, and only their ids tell.
	if kind, named := blockKinds[itemType]; named && !strings.HasPrefix(callID, "xs_call") {
		return kind
	}
	return llm.BlockNative
}

// splitMessage returns an assistant's message as a block and its skeleton.
func splitMessage(item []byte) (llm.Block, rawjson.Object) {
	b, skeleton := llm.Text(""), rawjson.Parse(item)
	content := skeleton.Get("content")
	if rawjson.Is(content, '"') {
		b.Text = rawjson.String(content)
		skeleton.Set("content", []byte(`""`))
	}
	if !rawjson.Is(content, '[') {
		return b, skeleton
	}
	var text strings.Builder
	var parts, annotations [][]byte
	for raw := range rawjson.Items(content) {
		part := rawjson.Parse(raw)
		annotations = slices.AppendSeq(annotations, rawjson.Items(part.Get("annotations")))
		if name := textMember(rawjson.String(part.Get("type"))); rawjson.Is(part.Get(name), '"') {
			b.Refusal = b.Refusal || name == refusalPart && text.Len() == 0
			length, _ := text.WriteString(rawjson.String(part.Take(name)))
			part.Set(lengthPrefix+name, strconv.AppendInt(nil, int64(length), 10))
			raw = part.JSON()
		}
		parts = append(parts, raw)
	}
	skeleton.Set("content", rawjson.Array(parts...))
	b.Text = text.String()
	if annotations != nil { // for readers of the block, who do not look into its state
		b.Native = native(slices.Concat([]byte(`{"annotations":`), rawjson.Array(annotations...), []byte("}")))
	}
	return b, skeleton
}

func textMember(partType string) string {
	if partType == refusalPart {
		return refusalPart
	}
	return "text"
}

// joinMessage is the inverse of splitMessage. A skeleton that has no content gets one part.
func joinMessage(b llm.Block, skeleton []byte) rawjson.Object {
	item := rawjson.Parse(rawjson.Overlay([]byte(`{"type":"message","role":"assistant"}`), skeleton))
	content, rest := item.Get("content"), b.Text
	if rawjson.Is(content, '"') {
		item.Set("content", rawjson.Quote(b.Text))
		return item
	}
	parts := slices.Collect(rawjson.Items(content))
	// The last part takes all the text that is left, since a redaction may have changed its length.
	last := -1
	for i, raw := range parts {
		if rawjson.Member(raw, lengthPrefix+textMember(rawjson.StringAt(raw, "type"))) != nil {
			last = i
		}
	}
	for i, raw := range parts[:last+1] {
		part, name := rawjson.Parse(raw), textMember(rawjson.StringAt(raw, "type"))
		length, err := strconv.Atoi(string(part.Take(lengthPrefix + name)))
		if i == last {
			length = len(rest)
		} else if err != nil {
			continue
		}
		length = min(max(length, 0), len(rest))
		part.Set(name, rawjson.Quote(rest[:length]))
		parts[i], rest = part.JSON(), rest[length:]
	}
	if last < 0 && (rest != "" || content == nil) {
		parts = append(parts, newPart(partTypeOf(b), rest))
	}
	item.Set("content", rawjson.Array(parts...))
	return item
}

func partTypeOf(b llm.Block) string {
	switch {
	case b.Type == llm.BlockReasoning:
		return summaryText
	case b.Refusal:
		return refusalPart
	default:
		return outputText
	}
}

func newPart(partType, text string) []byte {
	var part rawjson.Object
	part.Add("type", rawjson.Quote(partType))
	part.Add(textMember(partType), rawjson.Quote(text))
	if partType == outputText {
		part.Add("annotations", []byte("[]"))
	}
	return part.JSON()
}

// callSkeleton returns a call's item without what its block holds.
func callSkeleton(item []byte) rawjson.Object {
	return rawjson.Parse(item).Without("call_id", "name", argumentsMember[rawjson.StringAt(item, "type")])
}

// joinCall returns a call's item. If its skeleton has no type, the tool that it calls decides.
// The arguments of a freeform call are plain text only where the skeleton is the block's state.
func joinCall(b llm.Block, skeleton []byte, isState bool, tool toolForm) rawjson.Object {
	item := rawjson.Parse(rawjson.Overlay([]byte(`{"type":"`+tool.callType()+`"}`), skeleton))
	itemType := rawjson.String(item.Get("type"))
	if itemType == customCall && !isState {
		b.Arguments = codec.FreeformText(b.Arguments)
	}
	item.Set("call_id", rawjson.Quote(b.ID))
	item.Set("name", rawjson.Quote(b.Name))
	item.Set(cmp.Or(argumentsMember[itemType], "arguments"), rawjson.Quote(b.Arguments))
	return item
}

// reasoningOf returns the text of a reasoning item: its content, or else its summary.
func reasoningOf(item []byte) string {
	parts := rawjson.Member(item, "content")
	if !rawjson.Present(parts) {
		parts = rawjson.Member(item, "summary")
	}
	var text strings.Builder
	for part := range rawjson.Items(parts) {
		text.WriteString(rawjson.StringAt(part, "text"))
	}
	return text.String()
}

// resumable reports whether a provider that has stored nothing can go on from a reasoning item. A summary alone is for people.
func resumable(item []byte) bool {
	return rawjson.Present(rawjson.Member(item, "encrypted_content")) || rawjson.Present(rawjson.Member(item, "content"))
}
