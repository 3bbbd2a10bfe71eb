package openairesponses

import (
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// A freeform tool, and each tool in a namespace, is a function in the neutral form, so that a route of any dialect
// can offer it. Its native members turn it back.

const (
	functionTool  = "function"
	freeformTool  = "custom"
	namespaceTool = "namespace"
	// namespaceMember is the native member of a tool in a namespace, with that namespace's own members.
	namespaceMember = "llmbus:namespace"
)

// toolForm is how a client declared a tool, which is how it expects its calls.
type toolForm struct {
	freeform  bool
	namespace string
}

func (f toolForm) toolType() string {
	if f.freeform {
		return freeformTool
	}
	return functionTool
}

func (f toolForm) callType() string {
	if f.freeform {
		return customCall
	}
	return functionCall
}

// formsOf returns, by name, the forms of the tools that are more than a function.
func formsOf(tools []llm.Tool) map[string]toolForm {
	forms := map[string]toolForm{}
	for _, t := range tools {
		if members := t.Native.In(llm.OpenAIResponses); members != nil && t.Type == "" {
			forms[t.Name] = toolForm{rawjson.StringAt(members, "type") == freeformTool, rawjson.StringAt(members, namespaceMember, "name")}
		}
	}
	return forms
}

func readTools(f *codec.Fields) (tools []llm.Tool) {
	uses := map[string]int{}
	for raw := range rawjson.Items(f.Rest.Get("tools")) {
		uses[rawjson.StringAt(raw, "type")+" "+rawjson.StringAt(raw, "name")]++
		uses[rawjson.StringAt(raw, "name")]++
		for inner := range rawjson.Items(rawjson.Member(raw, "tools")) {
			uses[rawjson.StringAt(inner, "name")]++
		}
	}
	f.Each("tools", func(t *codec.Fields) {
		if t.Peek("type") != namespaceTool || !flattens(t, uses) {
			tools = append(tools, readTool(t))
			return
		}
		first := len(tools)
		t.Each("tools", func(inner *codec.Fields) { tools = append(tools, readTool(inner)) })
		// Only the first tool repeats the namespace's description, which may be long.
		members := t.Leftover()
		for i := first; i < len(tools); i++ {
			tools[i].Native = native(rawjson.Overlay(tools[i].Native.In(llm.OpenAIResponses), []byte(`{"`+namespaceMember+`":`+string(members)+`}`)))
			members = []byte(`{"name":` + string(t.Rest.Get("name")) + `}`)
		}
	})
	return tools
}

// flattens reports whether a namespace's tools can be told apart without it.
func flattens(namespace *codec.Fields, uses map[string]int) bool {
	tools := slices.Collect(rawjson.Items(namespace.Rest.Get("tools")))
	ambiguous := func(tool []byte) bool { return uses[rawjson.StringAt(tool, "name")] > 1 }
	name := namespace.Peek("name")
	return len(tools) > 0 && name != "" && uses[namespaceTool+" "+name] == 1 && !slices.ContainsFunc(tools, ambiguous)
}

func readTool(f *codec.Fields) llm.Tool {
	var t llm.Tool
	switch kind := f.Peek("type"); kind {
	case functionTool:
		f.Rest.Take("type")
		f.Take("parameters", &t.Parameters)
		f.TakeIfSet("strict", &t.Strict)
	case freeformTool:
		t.Parameters = json.RawMessage(codec.FreeformSchema)
	case "":
		f.Check("type", errMissing)
	default:
		return llm.Tool{Type: kind, Native: native(f.Raw)}
	}
	f.Take("name", &t.Name)
	f.TakeIfSet("description", &t.Description)
	members := f.Leftover()
	t.Description += grammarNote(members)
	t.Native = native(members)
	return t
}

// grammarNote describes a freeform tool's grammar to a model whose provider cannot enforce it.
func grammarNote(members []byte) string {
	format := rawjson.Member(members, "format")
	if rawjson.StringAt(members, "type") != freeformTool || rawjson.StringAt(format, "definition") == "" {
		return ""
	}
	return "\n\nThe input must match this " + rawjson.StringAt(format, "syntax") + " grammar:\n" + rawjson.StringAt(format, "definition")
}

type tool struct {
	namedTool
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      *bool           `json:"strict,omitempty"`
}

func encodeTools(t *wire.Translation) (encoded []json.RawMessage) {
	for tools := t.Tools; len(tools) > 0; {
		namespace := rawjson.Parse(namespaceOf(tools[0]))
		if namespace == nil {
			encoded, tools = append(encoded, encodeTool(tools[0], t.AsSent)), tools[1:]
			continue
		}
		var inner []json.RawMessage
		for len(tools) > 0 && rawjson.StringAt(namespaceOf(tools[0]), "name") == rawjson.String(namespace.Get("name")) {
			inner, tools = append(inner, encodeTool(tools[0], t.AsSent)), tools[1:]
		}
		namespace.Set("tools", rawjson.Array(inner...))
		encoded = append(encoded, namespace.JSON())
	}
	return encoded
}

// namespaceOf returns the members of the namespace that a tool is in, if it is in one that has a name.
func namespaceOf(t llm.Tool) []byte {
	if members := rawjson.Member(t.Native.In(llm.OpenAIResponses), namespaceMember); rawjson.StringAt(members, "name") != "" {
		return members
	}
	return nil
}

func encodeTool(declared llm.Tool, asSent bool) json.RawMessage {
	rest := rawjson.Parse(declared.Native.In(llm.OpenAIResponses)).Without(namespaceMember).JSON()
	named := tool{namedTool: namedTool{functionTool, declared.Name}, Description: strings.TrimSuffix(declared.Description, grammarNote(rest))}
	switch {
	case declared.Type != "":
		return rest
	case rawjson.StringAt(rest, "type") == freeformTool:
	case asSent && !declared.Strict:
		named.Parameters = declared.Parameters
	case asSent:
		named.Parameters, named.Strict = declared.Parameters, new(true)
	default: // strict is always sent, since this API's default is true
		named.Parameters, named.Strict = wire.Parameters(declared), &declared.Strict
	}
	return rawjson.Overlay(rawjson.Marshal(named), rest)
}
