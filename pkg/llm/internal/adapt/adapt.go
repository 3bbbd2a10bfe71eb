// Package adapt fits a request to its target, before any dialect encodes it. What a model
// accepts comes from the table of models, and what a dialect accepts from limits.go.
package adapt

import (
	"cmp"
	"maps"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

// Target is where a request goes.
type Target struct {
	Dialect llm.Dialect
	Facts   models.Model
	// AtVendor says that the model is served by its own vendor, whose limits are known.
	AtVendor bool
	// Router says that the server hands cache marks on to Anthropic, whatever its own dialect.
	Router bool
	// AsSent says that a client wrote the request in this dialect, so only what is known to be refused may change.
	AsSent bool
	// Change records each way in which the request is changed.
	Change func(field string, action llm.ChangeAction, reason string)
}

// Fitted is a request that its target accepts.
type Fitted struct {
	llm.Request
	// ToolNames gives the real name of each tool that goes under another.
	ToolNames map[string]string
}

// fitting is a Fitted in the making. A step copies a slice or map before it writes to it, since the log shares them.
type fitting struct {
	Fitted
	Target
	limits
}

// Fit returns the request as the target accepts it, or an llm.Unsupported failure. It leaves its argument alone.
func Fit(req llm.Request, to Target) (Fitted, *llm.Failure) {
	f := &fitting{Fitted{Request: req}, to, dialectLimits[to.Dialect]}
	if failure := cmp.Or(f.checkMedia(), f.checkStops(), f.fitThinking(), f.fitLateSystem()); failure != nil {
		return Fitted{}, failure
	}
	// Thinking is settled first, since models refuse other things only while they think.
	f.fitSampling()
	f.fitMaxTokens()
	f.dropAttribution()
	f.dropToolSearch()
	f.nameToolReferences()
	f.fitToolNames()
	f.fitSchemas()
	f.fitLastMessage()
	f.fitForcedTool()
	f.fitCacheMarks()
	f.unbindThinking()
	return f.Fitted, nil
}

// mayBeLimited reports whether to make a change that costs nothing, in case the server has the vendor's limits.
func (f *fitting) mayBeLimited() bool { return f.AtVendor || !f.AsSent }

// isLimited reports whether to make a change that loses something, or to refuse, for the vendor's limits.
func (f *fitting) isLimited() bool { return f.AtVendor || !f.AsSent && !f.manyServers }

// extra returns the member at a path in the fields that go to this dialect as they are.
func (f *fitting) extra(path ...string) []byte {
	return rawjson.Member(f.Options.Extra[f.Dialect], path...)
}

// setExtra sets the member at a path. Nil removes it.
func (f *fitting) setExtra(value []byte, path ...string) {
	extras := map[llm.Dialect]json.RawMessage{}
	maps.Copy(extras, f.Options.Extra)
	extras[f.Dialect] = withMember(extras[f.Dialect], path, value)
	f.Options.Extra = extras
}

func withMember(object []byte, path []string, value []byte) []byte {
	members := rawjson.Parse(object)
	if len(path) > 1 {
		value = withMember(members.Get(path[0]), path[1:], value)
	}
	members.Take(path[0])
	if rawjson.Present(value) {
		members.Add(path[0], value)
	}
	return members.JSON()
}

// eachBlock visits the blocks of the messages in order, a tool result after what it holds.
func (f *fitting) eachBlock(visit func(b *llm.Block)) {
	for _, m := range f.Messages {
		visitBlocks(m.Content, visit)
	}
}

func visitBlocks(blocks []llm.Block, visit func(b *llm.Block)) {
	for i := range blocks {
		visitBlocks(blocks[i].Content, visit)
		visit(&blocks[i])
	}
}

// editBlocks is eachBlock on a copy of the messages. It copies nothing unless some block matches.
func (f *fitting) editBlocks(matches func(b *llm.Block) bool, edit func(b *llm.Block)) {
	if !f.hasBlock(matches) {
		return
	}
	f.Messages = slices.Clone(f.Messages)
	for i, m := range f.Messages {
		f.Messages[i].Content = cloneBlocks(m.Content)
	}
	f.eachBlock(func(b *llm.Block) {
		if matches(b) {
			edit(b)
		}
	})
}

func (f *fitting) hasBlock(matches func(b *llm.Block) bool) (found bool) {
	f.eachBlock(func(b *llm.Block) { found = found || matches(b) })
	return found
}

func cloneBlocks(blocks []llm.Block) []llm.Block {
	blocks = slices.Clone(blocks)
	for i, b := range blocks {
		blocks[i].Content = cloneBlocks(b.Content)
	}
	return blocks
}

// setSystem replaces the whole system prompt.
func (f *fitting) setSystem(blocks []llm.Block) {
	f.System, f.Options.CacheSystem, f.SystemBlocks = "", "", blocks
}

// say ends the conversation with a user's message.
func (f *fitting) say(text string) {
	f.Messages = append(slices.Clip(f.Messages), llm.User(llm.Text(text)))
}
