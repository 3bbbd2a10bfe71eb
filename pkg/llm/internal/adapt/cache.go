package adapt

import (
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// fitCacheMarks keeps the last marks, whose prefixes hold the earlier ones', and puts their lifetimes in Anthropic's order.
func (f *fitting) fitCacheMarks() {
	if f.Router && f.Dialect == llm.OpenAIChat {
		f.cacheMarks = dialectLimits[llm.Anthropic].cacheMarks
	}
	if f.cacheMarks == 0 || !f.mayBeLimited() {
		return
	}
	room := f.cacheMarks
	if rawjson.Present(f.extra("cache_control")) { // the provider places that one itself
		room--
	}
	marks := f.marks()
	excess := max(len(marks)-room, 0)
	firstShort := slices.IndexFunc(marks[excess:], func(mark *llm.CacheMark) bool { return *mark == llm.Cache5m })
	isLong := func(mark *llm.CacheMark) bool { return *mark == llm.Cache1h }
	if excess == 0 && (firstShort < 0 || !slices.ContainsFunc(marks[firstShort:], isLong)) {
		return
	}
	f.Tools, f.SystemBlocks = slices.Clone(f.Tools), slices.Clone(f.SystemBlocks)
	f.editBlocks(func(b *llm.Block) bool { return b.Cache != "" }, func(*llm.Block) {})
	for i, mark := range f.marks() {
		switch {
		case i < excess:
			*mark = ""
			f.Change("cache", llm.Dropped, fmt.Sprintf("the provider takes %d marks, and gets the last", f.cacheMarks))
		case firstShort >= 0 && i > excess+firstShort && isLong(mark):
			*mark = llm.Cache5m
			f.Change("cache", llm.Replaced, "a mark for 1h may not follow one for 5m, so it is 5m")
		}
	}
}

// marks returns the cache marks in the order of the prompt: tools, system prompt, messages.
func (f *fitting) marks() (marks []*llm.CacheMark) {
	add := func(mark *llm.CacheMark) {
		if *mark != "" {
			marks = append(marks, mark)
		}
	}
	for i := range f.Tools {
		add(&f.Tools[i].Cache)
	}
	if f.System != "" {
		add(&f.Options.CacheSystem)
	}
	addBlock := func(b *llm.Block) { add(&b.Cache) }
	visitBlocks(f.SystemBlocks, addBlock)
	f.eachBlock(addBlock)
	return marks
}
