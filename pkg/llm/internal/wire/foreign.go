package wire

import (
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// dropOtherDialects refuses a request that means something else without what is native to another dialect.
// Otherwise it records what is left out. The encoders pass over native members that are not their own.
func (t *Translation) dropOtherDialects() error {
	if failure := codec.Untranslatable(t.Request, t.Dialect); failure != nil {
		return failure
	}
	if from := t.Options.Native.Dialect; from != "" && from != t.Dialect {
		t.dropMembers("options.extra", from, t.Options.Extra[from])
		if len(t.Options.Betas[from]) > 0 {
			t.Change("options.betas", llm.Dropped, onlyKnownTo(from))
		}
	}
	for _, tool := range t.Tools {
		t.dropNative("tools", tool.Native)
	}
	foreignBlocks := false
	t.eachBlock(func(field string, b llm.Block) {
		if t.isForeignBlock(b) {
			foreignBlocks = true
			t.Change(field, llm.Dropped, "a block of an earlier reply: "+onlyKnownTo(b.Native.Dialect))
		} else {
			t.dropNative(field, b.Native)
		}
	})
	for _, m := range t.Messages {
		t.dropNative("messages", m.Native)
	}
	if foreignBlocks {
		t.Messages = slices.Clone(t.Messages)
		for i, m := range t.Messages {
			t.Messages[i].Content = slices.DeleteFunc(slices.Clone(m.Content), t.isForeignBlock)
		}
	}
	return nil
}

func (t *Translation) isForeignBlock(b llm.Block) bool {
	return b.Type == llm.BlockNative && b.Native.Dialect != t.Dialect
}

func (t *Translation) dropNative(field string, native llm.Native) {
	if native.Dialect != "" && native.Dialect != t.Dialect {
		t.dropMembers(field, native.Dialect, []byte(native.JSON))
	}
}

// spellings are native members that only say how a client wrote something that has a neutral form.
var spellings = []string{"role", "type", "cache_control", "field", "index", codec.MessageMember}

func (t *Translation) dropMembers(field string, from llm.Dialect, object []byte) {
	for name, value := range rawjson.Members(object) {
		if rawjson.Present(value) && (field == "options.extra" || !slices.Contains(spellings, string(name))) {
			t.Change(fmt.Sprintf("%s.%.60s", field, name), llm.Dropped, onlyKnownTo(from))
		}
	}
}

func onlyKnownTo(d llm.Dialect) string { return "only the " + string(d) + " dialect knows it" }
