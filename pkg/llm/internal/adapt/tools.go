package adapt

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

func (f *fitting) forcesTool() bool {
	return f.Options.ToolChoice != nil && f.Options.ToolChoice.Mode == llm.ToolRequired
}

// fitForcedTool asks in words for a call that the model cannot be made to make.
func (f *fitting) fitForcedTool() {
	if !f.forcesTool() || !f.Facts.ForcedTool.Refused(f.thinks()) {
		return
	}
	name := f.Options.ToolChoice.Name
	f.Options.ToolChoice = &llm.ToolChoice{Mode: llm.ToolAuto}
	f.Change("options.toolChoice", llm.Replaced, "the model cannot be made to call a tool, so it is auto")
	switch {
	case f.AsSent && f.Facts.BoundThinking == models.Yes:
		return // the reply's thinking would be bound to words that the client's next request lacks
	case name == "":
		f.say("Answer by calling one of the tools.")
	default:
		f.say("Answer by calling the tool " + name + ".")
	}
	f.Change("messages", llm.Added, "a last message asks for the tool call")
}

// fitToolNames gives a tool another name where the provider would refuse its own.
func (f *fitting) fitToolNames() {
	if !f.mayBeLimited() {
		return
	}
	refused := func(name string) bool { return name != "" && !f.toolName.MatchString(name) }
	isRefusedTool := func(tool llm.Tool) bool { return tool.Type == "" && refused(tool.Name) }
	if slices.ContainsFunc(f.Tools, isRefusedTool) {
		f.Tools = slices.Clone(f.Tools)
		for i, tool := range f.Tools {
			if isRefusedTool(tool) {
				f.Tools[i].Name = f.rename("tools.name", tool.Name)
			}
		}
	}
	if choice := f.Options.ToolChoice; choice != nil && refused(choice.Name) {
		f.Options.ToolChoice = &llm.ToolChoice{Mode: choice.Mode, Name: f.rename("options.toolChoice", choice.Name)}
	}
	f.editBlocks(
		func(b *llm.Block) bool { return b.Type == llm.BlockToolCall && refused(b.Name) },
		func(b *llm.Block) { b.Name = f.rename("messages", b.Name) },
	)
}

var unportable = regexp.MustCompile(`^[^a-zA-Z_]|[^\w-]`)

// rename returns a name that every provider takes. It depends on nothing else, so it is the same on every turn.
// It keeps both ends: a namespace comes first, and what the tool does last.
func (f *fitting) rename(field, name string) string {
	const head, tail = 20, 34
	readable := unportable.ReplaceAllString(name, "_")
	if len(readable) > head+1+tail {
		readable = readable[:head] + "_" + readable[len(readable)-tail:]
	}
	sum := sha256.Sum256([]byte(name))
	other := fmt.Sprintf("%s_%x", readable, sum[:4])
	if f.ToolNames == nil {
		f.ToolNames = map[string]string{}
	}
	f.ToolNames[other] = name
	f.Change(field, llm.Replaced, "a tool's name is one that the provider would refuse; the reply has the real one")
	return other
}

func (f *fitting) dropToolSearch() {
	needless := func(tool llm.Tool) bool { return f.Dialect != llm.Anthropic && codec.IsOptionalSearch(tool, f.Options) }
	if slices.ContainsFunc(f.Tools, needless) {
		f.Tools = slices.DeleteFunc(slices.Clone(f.Tools), needless)
		f.Change("tools", llm.Dropped, "the provider gets every tool at once, and so needs no tool search")
	}
}

// nameToolReferences stands in for Anthropic's loading of a deferred tool. Other dialects get every tool at once.
func (f *fitting) nameToolReferences() {
	f.editBlocks(
		func(b *llm.Block) bool { return b.Native.Dialect != f.Dialect && codec.ReferencedTool(b) != "" },
		func(b *llm.Block) {
			name := codec.ReferencedTool(b)
			if !f.toolName.MatchString(name) {
				name = f.rename("messages", name)
			}
			*b = llm.Block{Type: llm.BlockText, Text: "The tool " + name + " is available.", Cache: b.Cache}
			f.Change("messages", llm.Replaced, "a tool reference is sent as text that names the tool")
		},
	)
}
