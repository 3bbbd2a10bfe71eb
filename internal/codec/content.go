package codec

import (
	"cmp"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// MessageMember is the native member of a block at which a client began another message, where the
// neutral form has only one: the system prompt, or a reply in parts. It holds that message's own members.
const MessageMember = "llmbus:message"

// BeginMessage returns a block's native members with those of the message that it begins.
func BeginMessage(d llm.Dialect, block, message llm.Native) llm.Native {
	members := rawjson.Parse(block.In(d))
	members.Set(MessageMember, rawjson.Overlay(message.In(d)))
	return NativeOf(d, members.JSON())
}

// BegunMessage is the inverse of BeginMessage, and reports whether the block begins a message.
func BegunMessage(d llm.Dialect, n llm.Native) (block, message llm.Native, begins bool) {
	if n.Dialect != d || !strings.Contains(string(n.JSON), MessageMember) {
		return n, llm.Native{}, false
	}
	members := rawjson.Parse(n.In(d))
	begun := members.Take(MessageMember)
	return NativeOf(d, members.JSON()), NativeOf(d, begun), begun != nil
}

// SystemMessages parts a system prompt where its client began a message.
func SystemMessages(d llm.Dialect, blocks []llm.Block) (messages []llm.Message) {
	for _, b := range blocks {
		own, members, begins := BegunMessage(d, b.Native)
		if begins || messages == nil {
			messages = append(messages, llm.Message{Role: llm.RoleSystem, Native: members})
		}
		b.Native = own
		last := &messages[len(messages)-1]
		last.Content = append(last.Content, b)
	}
	return messages
}

// NativeOf returns a valid JSON object as a log holds it. Anything else gives the zero value.
func NativeOf(d llm.Dialect, object []byte) llm.Native {
	if !rawjson.Is(object, '{') {
		return llm.Native{}
	}
	return llm.Native{Dialect: d, JSON: llm.RawJSON(rawjson.Compact(object))}
}

// NativeBlock returns a block of a kind that has no neutral form, whole.
func (f *Fields) NativeBlock(d llm.Dialect) llm.Block {
	return llm.Block{Type: llm.BlockNative, Cache: CacheMark(rawjson.Member(f.Raw, "cache_control")), Native: NativeOf(d, f.Raw)}
}

// TakeCacheMark reads Anthropic's cache_control, which clients of OpenRouter send too. A spelling of its own stays native.
func (f *Fields) TakeCacheMark() llm.CacheMark {
	control := f.Rest.Get("cache_control")
	mark := CacheMark(control)
	if mark != "" && rawjson.Equal(control, CacheControl(mark)) {
		f.Rest.Take("cache_control")
	}
	return mark
}

// CacheMark returns the mark that a cache_control stands for.
func CacheMark(control []byte) llm.CacheMark {
	switch {
	case !rawjson.Is(control, '{'):
		return ""
	case rawjson.StringAt(control, "ttl") == "1h":
		return llm.Cache1h
	default:
		return llm.Cache5m
	}
}

// CacheControl returns the cache_control of a mark, or nil for none.
func CacheControl(mark llm.CacheMark) []byte {
	switch mark {
	case llm.Cache5m:
		return []byte(`{"type":"ephemeral"}`)
	case llm.Cache1h:
		return []byte(`{"type":"ephemeral","ttl":"1h"}`)
	default:
		return nil
	}
}

// SetSystem sets the system prompt: as a string where that says it all, and otherwise as blocks.
func (r *Request) SetSystem(blocks []llm.Block) {
	if len(blocks) == 1 && blocks[0].Text != "" && blocks[0].Native == (llm.Native{}) {
		r.System, r.Options.CacheSystem = blocks[0].Text, blocks[0].Cache
	} else {
		r.SystemBlocks = blocks
	}
}

// InvalidArguments is the one member of the object that stands for tool arguments which are not a JSON object.
const InvalidArguments = "INVALID_JSON"

// ArgumentsObject returns a call's arguments for a dialect that takes only an object. Anything
// else is wrapped, so that its reader sees what the model wrote, and runs no tool on a guess.
func ArgumentsObject(arguments string) (object json.RawMessage, wrapped bool) {
	raw := []byte(cmp.Or(strings.TrimSpace(arguments), "{}"))
	if raw[0] == '{' && !rawjson.DeeperThan(raw, llm.MaxNesting) && json.Valid(raw) {
		return raw, false
	}
	return append(rawjson.AppendString([]byte(`{"`+InvalidArguments+`":`), arguments), '}'), true
}
