package codec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// constraints are the fields of a client's request that have no neutral form and change what an answer must be.
// Each is listed with its harmless values. Any other unknown field is taken for a hint.
var constraints = map[llm.Dialect]map[string][]string{
	llm.OpenAIChat: {
		"web_search_options": nil, "tool_choice": nil, "response_format": nil,
		"n": {"1"}, "logprobs": {"false"}, "top_logprobs": {"0"}, "modalities": {`["text"]`},
	},
	llm.OpenAIResponses: {"tool_choice": nil, "prompt": nil, "instructions": {`""`}, "top_logprobs": {"0"}, "context_management": {"[]"}},
	llm.Anthropic:       {"mcp_servers": {"[]"}, "tool_choice": nil, "max_tokens": nil, "output_format": nil},
}

// Untranslatable names the first thing in a request that a route of the dialect cannot be given, or returns nil.
// An earlier reply's native blocks are no obstacle: they can be left out.
func Untranslatable(req llm.Request, to llm.Dialect) *llm.Failure {
	refuse := func(field, what string, from llm.Dialect) *llm.Failure {
		return llm.Unsupported(field, "%s is not supported on a route of dialect %s, only %s", what, to, from)
	}
	switch o := req.Options; {
	case to == llm.OpenAIResponses && len(o.Stop) > 0:
		return llm.Unsupported("options.stop", "the openai-responses dialect has no stop sequences")
	case to == llm.Anthropic && o.Native.Dialect != to && o.Format != nil && !rawjson.Present(o.Format.Schema):
		return llm.Unsupported("options.format", "it needs a schema: the anthropic dialect cannot ask for just any JSON")
	}
	if from := req.Options.Native.Dialect; from != to {
		for name, value := range rawjson.Members(req.Options.Extra[from]) {
			if harmless, listed := constraints[from][string(name)]; listed && !slices.Contains(harmless, string(value)) {
				return refuse(string(name), "this value", from)
			}
		}
		if from == llm.Anthropic && rawjson.Present(rawjson.Member(req.Options.Extra[from], "output_config", "format")) {
			return refuse("output_config.format", "this value", from)
		}
	}
	for i, tool := range req.Tools {
		if tool.Type != "" && tool.Native.Dialect != to && !IsOptionalSearch(tool, req.Options) {
			return refuse(fmt.Sprintf("tools[%d]", i), fmt.Sprintf("the tool type %.40q", tool.Type), tool.Native.Dialect)
		}
	}
	if b := foreignBlock(req.SystemBlocks, to); b != nil {
		return refuse("system", describe(b), b.Native.Dialect)
	}
	for _, m := range req.Messages {
		if b := foreignBlock(m.Content, to); b != nil && m.Role != llm.RoleAssistant {
			return refuse("messages", describe(b), b.Native.Dialect)
		}
	}
	return nil
}

// IsOptionalSearch reports whether a tool is Anthropic's search for deferred tools, and need not be called.
// Another dialect can do without it, since it gets every tool at once.
func IsOptionalSearch(tool llm.Tool, o llm.Options) bool {
	forced := o.ToolChoice != nil && o.ToolChoice.Name != "" && o.ToolChoice.Name == tool.Name
	return tool.Native.Dialect == llm.Anthropic && strings.HasPrefix(tool.Type, "tool_search_tool_") && !forced
}

func foreignBlock(blocks []llm.Block, to llm.Dialect) *llm.Block {
	for i := range blocks {
		if b := &blocks[i]; b.Type == llm.BlockNative && b.Native.Dialect != to && ReferencedTool(b) == "" {
			return b
		}
		if inner := foreignBlock(blocks[i].Content, to); inner != nil {
			return inner
		}
	}
	return nil
}

// ReferencedTool returns the name in one of Anthropic's tool references, and "" for any other block.
func ReferencedTool(b *llm.Block) string {
	if b.Type != llm.BlockNative {
		return ""
	}
	object := b.Native.In(llm.Anthropic)
	if rawjson.StringAt(object, "type") != "tool_reference" {
		return ""
	}
	return rawjson.StringAt(object, "tool_name")
}

func describe(b *llm.Block) string {
	return fmt.Sprintf("this block of type %.40q", rawjson.StringAt([]byte(b.Native.JSON), "type"))
}
