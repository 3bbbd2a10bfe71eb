package compare

import (
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// unrepeatable says why a request must not be sent again for a comparison, or returns "".
func unrepeatable(r llm.Request) string {
	switch {
	case r.Options.Embed != nil:
		return "for embeddings, which cannot be compared"
	case offersMCP(r):
		return "with an MCP server, whose tools the provider would run"
	default:
		return ""
	}
}

func offersMCP(r llm.Request) bool {
	isMCP := func(toolType string) bool { return strings.HasPrefix(toolType, "mcp") }
	bodies := [][]byte{[]byte(r.Options.Native.JSON)}
	for _, extra := range r.Options.Extra {
		bodies = append(bodies, extra)
	}
	for _, body := range bodies {
		if rawjson.Present(rawjson.Member(body, "mcp_servers")) {
			return true
		}
		for tool := range rawjson.Items(rawjson.Member(body, "tools")) {
			if isMCP(rawjson.String(rawjson.Member(tool, "type"))) {
				return true
			}
		}
	}
	return slices.ContainsFunc(r.Tools, func(t llm.Tool) bool { return isMCP(t.Type) })
}
