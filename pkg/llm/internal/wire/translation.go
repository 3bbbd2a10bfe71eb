package wire

import (
	"net/url"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

// Translation is a request on its way into a dialect, and the record of what that changes.
// A step may replace the request's fields, but not write through its slices, maps and pointers, which the log shares.
type Translation struct {
	llm.Request
	Dialect llm.Dialect
	Base    *url.URL
	// AsSent says that a client wrote the request in this dialect. Only what the provider is known to refuse may change.
	AsSent bool
	// Facts is what is known of the model at this endpoint. The request has been fitted to it already.
	Facts models.Model

	toolNames map[string]string
	changes   []llm.Change
}

// maxChanges bounds an llm/attempt, since a client chooses how many unknown fields it sends.
const maxChanges = 64

// Change records that the provider gets something other than what was asked. Repeats are counted.
func (t *Translation) Change(field string, action llm.ChangeAction, reason string) {
	if len(t.changes) >= maxChanges {
		field, action, reason = "request", llm.Replaced, "further changes"
	}
	for i, c := range t.changes {
		if c.Field == field && c.Action == action && c.Reason == reason {
			t.changes[i].Count = max(c.Count, 1) + 1
			return
		}
	}
	t.changes = append(t.changes, llm.Change{Field: field, Action: action, Reason: reason})
}

// WithNative returns a value to marshal: the named one, with the native members of this dialect merged in.
func (t *Translation) WithNative(named any, native llm.Native) any {
	members := native.In(t.Dialect)
	if !rawjson.Present(members) {
		return named
	}
	return json.RawMessage(rawjson.Merge(rawjson.Marshal(named), members))
}

// Marked is WithNative for what may have a cache mark. The client's spelling of a mark is sent while the mark is unchanged.
func (t *Translation) Marked(named any, mark llm.CacheMark, native llm.Native) any {
	if mark == "" && !rawjson.Present(native.In(t.Dialect)) {
		return named
	}
	return json.RawMessage(rawjson.Merge(rawjson.Marshal(named), t.Whole(mark, native)))
}

// Whole returns a native block or tool as it came, with the cache mark that it has now.
func (t *Translation) Whole(mark llm.CacheMark, native llm.Native) json.RawMessage {
	members := rawjson.Parse(native.In(t.Dialect))
	if codec.CacheMark(members.Get("cache_control")) != mark {
		members.Take("cache_control")
		members.Set("cache_control", codec.CacheControl(mark))
	}
	return members.JSON()
}

// DropCacheMarks records the marks of a request to a provider that takes none.
func (t *Translation) DropCacheMarks() {
	drop := func(mark llm.CacheMark) {
		if mark != "" {
			t.Change("cache", llm.Dropped, "the provider takes no cache marks")
		}
	}
	for _, tool := range t.Tools {
		drop(tool.Cache)
	}
	t.eachBlock(func(_ string, b llm.Block) { drop(b.Cache) })
}

// eachBlock visits the blocks of the system prompt, the messages and their tool results.
func (t *Translation) eachBlock(visit func(field string, b llm.Block)) {
	for _, b := range t.Instructions() {
		visit("system", b)
	}
	for _, m := range t.Messages {
		for _, b := range m.Content {
			visit("messages", b)
			for _, inner := range b.Content {
				visit("messages", inner)
			}
		}
	}
}

// DropReasoning records a reasoning block that is not sent back.
func (t *Translation) DropReasoning() {
	t.Change("messages", llm.Dropped, "earlier reasoning goes back only with the state that this provider issued for it")
}
