package replayer

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// A recording in format 1 holds less of a gateway's request than a live call does.
// Matching compares only what it could have held, which these functions leave.

// format1Defaults are the fields that it left out when they had these values.
var format1Defaults = map[string]string{
	"n": "1", "logprobs": "false", "top_logprobs": "0", "modalities": `["text"]`, "mcp_servers": "[]", "stop": "[]", "stop_sequences": "[]",
}

// format1Request joins the system blocks, drops what is native, and lists a provider's own tools as an extra field.
func format1Request(r llm.Request) llm.Request {
	for _, b := range r.SystemBlocks {
		if b.Cache != "" {
			r.Options.CacheSystem = b.Cache
		}
	}
	r.System, r.SystemBlocks = r.SystemText(), nil
	dialect := r.Options.Native.Dialect
	r.Options.Native, r.Options.Betas = llm.Native{}, nil
	if dialect == "" {
		return r
	}
	extra := rawjson.Parse(r.Options.Extra[dialect])
	extra.DeleteFunc(func(name string, value []byte) bool { return format1Defaults[name] == string(value) })
	var functions []llm.Tool
	var others [][]byte
	for _, tool := range r.Tools {
		if tool.Type != "" {
			others = append(others, tool.Native.In(dialect))
			continue
		}
		tool.Native = llm.Native{}
		functions = append(functions, tool)
	}
	if others != nil {
		extra.Set("tools", rawjson.Array(others...))
	}
	r.Tools, r.Options.Extra = functions, maps.Clone(r.Options.Extra)
	delete(r.Options.Extra, dialect)
	if len(extra) > 0 {
		r.Options.Extra = map[llm.Dialect]json.RawMessage{dialect: extra.JSON()}
	}
	return r
}

// format1Blocks also drops reasoning and respells tool arguments, since the gateway then put its own copy of a reply in the place of the client's.
func format1Blocks(role llm.Role, blocks []llm.Block) []llm.Block {
	blocks = slices.DeleteFunc(slices.Clone(blocks), func(b llm.Block) bool {
		return role == llm.RoleAssistant && b.Type != llm.BlockToolCall && (b.Type != llm.BlockText || b.Text == "")
	})
	for i, b := range blocks {
		blocks[i].Native, blocks[i].Refusal, blocks[i].Content = llm.Native{}, false, format1Blocks(role, b.Content)
		if b.Text == events.NoteNoResult {
			blocks[i].Text = events.NoteNotRun // format 1 said that of every tool call that had no result
		}
		if json.Valid([]byte(b.Arguments)) {
			blocks[i].Arguments = string(rawjson.Compact([]byte(indented(json.RawMessage(b.Arguments)))))
		}
	}
	return blocks
}
