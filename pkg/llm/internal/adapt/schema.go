package adapt

import (
	"bytes"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

const notStrictReason = "the provider enforces only a schema that requires all of its properties and allows no others"

func (f *fitting) fitSchemas() {
	f.Tools = slices.Clone(f.Tools)
	for i := range f.Tools {
		if tool := &f.Tools[i]; tool.Type == "" && rawjson.Present(tool.Parameters) {
			f.fitTool(tool)
		}
	}
	if format := f.Options.Format; format != nil {
		f.Options.Format = f.fitFormat(*format)
	}
}

func (f *fitting) fitTool(tool *llm.Tool) {
	const field = "tools.parameters"
	if tool.Strict && f.cannotEnforce(tool.Parameters) {
		tool.Strict = false
		f.Change("tools.strict", llm.Dropped, notStrictReason)
	}
	if tool.Strict {
		tool.Parameters = f.enforceable(field, tool.Parameters)
	}
	if f.isLimited() && !f.AsSent {
		root := rawjson.Parse(tool.Parameters)
		if f.describeKeywords(field, &root, f.refusedAtRoot) {
			tool.Parameters = root.JSON()
		}
	}
}

func (f *fitting) fitFormat(format llm.Format) *llm.Format {
	const field = "options.format"
	hasSchema := rawjson.Present(format.Schema)
	switch {
	case len(f.Tools) > 0 && f.Facts.SchemaWithTools == models.No:
		f.askForJSON(format, "the model takes no format beside tools")
		return nil
	case !hasSchema:
		return &format
	case f.Facts.Schema == models.No:
		f.askForJSON(format, "the model takes no schema")
		return &llm.Format{}
	}
	if f.strictOnRequest && f.Options.Native.Dialect == llm.Anthropic {
		format.Strict = true // as every schema is at Anthropic
	}
	if format.Strict && f.cannotEnforce(format.Schema) {
		format.Strict = false
		f.Change(field+".strict", llm.Dropped, notStrictReason)
	}
	if format.Strict || !f.strictOnRequest {
		format.Schema = f.enforceable(field+".schema", format.Schema)
	}
	return &format
}

func (f *fitting) askForJSON(format llm.Format, reason string) {
	text := "Give your final answer as one JSON object, with nothing around it."
	if rawjson.Present(format.Schema) {
		text += " It must satisfy this JSON Schema:\n" + string(format.Schema)
	}
	f.SystemBlocks = append(slices.Clip(f.SystemBlocks), llm.Text(text))
	f.Change("options.format", llm.Replaced, reason+", so the system prompt asks for it")
}

// cannotEnforce reports whether the provider would refuse a schema that was written to another's rules for strict ones.
func (f *fitting) cannotEnforce(schema []byte) (refused bool) {
	if !f.fullyRequired || f.AsSent || !f.AtVendor && f.Options.Native.Dialect != llm.Anthropic {
		return false
	}
	editSchema(schema, 0, func(node *rawjson.Object) {
		required := map[string]bool{}
		for name := range rawjson.Items(node.Get("required")) {
			required[rawjson.String(name)] = true
		}
		for name := range rawjson.Members(node.Get("properties")) {
			refused = refused || !required[string(name)] || string(node.Get("additionalProperties")) != "false"
		}
	})
	return refused
}

// enforceable returns a schema without the keywords that the model refuses to enforce.
func (f *fitting) enforceable(field string, schema []byte) []byte {
	refused := f.Facts.RefusedKeywords
	if f.AsSent {
		refused = slices.DeleteFunc(slices.Clone(refused), func(keyword string) bool { return slices.Contains(f.simpleKeywords, keyword) })
	}
	closes := f.closedObjects && f.AtVendor && !f.AsSent
	if len(refused) == 0 && !closes {
		return schema
	}
	return editSchema(schema, 0, func(node *rawjson.Object) {
		f.respellKeywords(field, node, refused)
		f.describeKeywords(field, node, refused)
		if closes && node.Get("properties") != nil && node.Get("additionalProperties") == nil {
			node.Add("additionalProperties", []byte("false"))
			f.Change(field, llm.Added, "the provider enforces only objects that allow no other properties")
		}
	})
}

// respellKeywords replaces refused keywords that have a close equivalent.
func (f *fitting) respellKeywords(field string, node *rawjson.Object, refused []string) {
	respell := func(keyword, other string, value []byte) {
		if node.Get(keyword) != nil && value != nil && node.Get(other) == nil && slices.Contains(refused, keyword) {
			node.Take(keyword)
			node.Add(other, value)
			f.Change(field, llm.Replaced, "the model refuses "+keyword+", and gets "+other)
		}
	}
	respell("oneOf", "anyOf", node.Get("oneOf"))
	respell("const", "enum", rawjson.Array(node.Get("const")))
	if all := slices.Collect(rawjson.Items(node.Get("allOf"))); len(all) == 1 {
		respell("allOf", "$ref", rawjson.Member(all[0], "$ref"))
	}
}

// describeKeywords moves keywords into the description, where the model still reads them, and reports whether there were any.
func (f *fitting) describeKeywords(field string, node *rawjson.Object, keywords []string) bool {
	var moved []string
	for _, keyword := range keywords {
		if value := node.Take(keyword); value != nil {
			moved = append(moved, keyword+": "+string(value))
			f.Change(field, llm.Replaced, "the model refuses "+keyword+" here, so it is in the description")
		}
	}
	if moved == nil {
		return false
	}
	description := rawjson.String(node.Get("description")) + " (" + strings.Join(moved, ", ") + ")"
	node.Set("description", rawjson.Quote(strings.TrimSpace(description)))
	return true
}

var (
	// These keywords hold a schema or a list of them.
	subschemaKeywords = []string{"items", "prefixItems", "additionalProperties", "contains", "anyOf", "oneOf", "allOf", "if", "then", "else"}
	// These hold schemas by name. A name there is no keyword, even if it is "pattern".
	namedSchemaKeywords = []string{"properties", "patternProperties", "$defs", "definitions"}
)

// deepestSchema bounds the work, since each level reads all below it. No provider enforces a schema nearly so deep.
const deepestSchema = 32

// editSchema applies edit to a schema and then to those in it, keeping the order of their members.
func editSchema(schema []byte, depth int, edit func(node *rawjson.Object)) []byte {
	schema = bytes.TrimSpace(schema)
	editInner := func(inner []byte) []byte { return editSchema(inner, depth+1, edit) }
	switch {
	case depth > deepestSchema:
		return schema
	case rawjson.Is(schema, '['):
		return rawjson.MapItems(schema, editInner)
	case !rawjson.Is(schema, '{'):
		return schema
	}
	node := rawjson.Parse(schema)
	edit(&node)
	return rawjson.MapMembers(node.JSON(), func(keyword string, value []byte) []byte {
		switch {
		case slices.Contains(subschemaKeywords, keyword):
			return editInner(value)
		case slices.Contains(namedSchemaKeywords, keyword) && rawjson.Is(value, '{'):
			return rawjson.MapMembers(value, func(_ string, inner []byte) []byte { return editInner(inner) })
		default:
			return value
		}
	})
}
