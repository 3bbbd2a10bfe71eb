package wire

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// mcpFields names the body's list that has MCP servers, and a server's members.
type mcpFields struct{ list, url, token string }

var mcpDialects = map[llm.Dialect]mcpFields{
	llm.Anthropic:       {"mcp_servers", "url", "authorization_token"},
	llm.OpenAIResponses: {"tools", "server_url", "authorization"},
}

// checkMCPTokens quotes no URL, which may be a token written on the wrong side.
func checkMCPTokens(d llm.Dialect, tokens map[string]string) error {
	for server, token := range tokens {
		address, err := url.Parse(server)
		switch {
		case mcpDialects[d] == mcpFields{}:
			return fmt.Errorf("the %s dialect has no MCP servers", d)
		case err != nil || address.Host == "":
			return errors.New("name each MCP server by its whole URL")
		case strings.TrimSpace(token) == "":
			return errors.New("an MCP server's token is empty")
		}
	}
	return nil
}

// withMCPTokens gives each server in a body its token. A server is known by its exact URL
// and never by its name, or a request could have the token sent to an address of its own choice.
func (t *Translation) withMCPTokens(body []byte, tokens map[string]string) []byte {
	if len(tokens) == 0 {
		return body
	}
	fields, members := mcpDialects[t.Dialect], rawjson.Parse(body)
	servers := slices.Collect(rawjson.Items(members.Get(fields.list)))
	for i, raw := range servers {
		server := rawjson.Parse(raw)
		token, known := tokens[rawjson.String(server.Get(fields.url))]
		if !known {
			continue
		}
		// Servers written in Go read field names in any case, and would find a second URL.
		server.DeleteFunc(func(name string, _ []byte) bool { return name != fields.url && strings.EqualFold(name, fields.url) })
		server.Set(fields.token, rawjson.Quote(token))
		servers[i] = server.JSON()
		t.Change(fields.list+"."+fields.token, llm.Added, "the route has this MCP server's token")
	}
	if servers != nil {
		members.Set(fields.list, rawjson.Array(servers...))
	}
	return members.JSON()
}
