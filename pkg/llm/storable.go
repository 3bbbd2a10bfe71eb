package llm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// ErrTooDeep says that some JSON is nested deeper than MaxNesting.
var ErrTooDeep = fmt.Errorf("the JSON is nested deeper than the limit of %d levels", MaxNesting)

func tooDeep(raw []byte) bool { return rawjson.DeeperThan(raw, MaxNesting) }

// CheckStorable names what in the request's system prompt, tools or options a log must not hold:
// JSON that is invalid or nested too deep, or a credential. Message.Validate checks a message.
func (r Request) CheckStorable() error {
	if err := r.checkJSON(); err != nil {
		return err
	}
	for i, tool := range r.Tools {
		if name := credentialIn([]byte(tool.Native.JSON), 0); name != "" && tool.Type != "" {
			return errCredential(fmt.Sprintf("tools[%d].%s", i, name))
		}
	}
	for _, extra := range r.Options.Extra {
		if name := credentialIn(extra, 0); name != "" {
			return errCredential(name)
		}
	}
	return nil
}

func errCredential(field string) error {
	return fmt.Errorf("%.200s: not supported: a request is stored, so it may hold no credential (a route's mcpTokens can give an MCP server its token)", field)
}

var (
	// A name is compared in lower case, and without its separators.
	credentialNames = []string{
		"apikey", "xapikey", "authorization", "authorizationtoken", "accesstoken", "bearertoken", "refreshtoken", "clientsecret", "privatekey",
		"connectionstring", "awssecretaccesskey", "awssessiontoken", "azureadtoken", "vertexcredentials",
	}
	// These objects and arrays hold credentials under names of any kind.
	credentialHolders = []string{"headers", "extraheaders", "authentication", "domainsecrets"}
	separators        = strings.NewReplacer("_", "", "-", "")
	// These describe the model's output, where "headers" is only a word.
	schemaNames = []string{"properties", "schema", "inputschema", "inputexamples", "$defs"}
)

// credentialIn returns the path of a credential near the top of a JSON value, where vendors take them, or "".
func credentialIn(value []byte, depth int) string {
	const deepest = 6
	if depth == deepest {
		return ""
	}
	for item := range rawjson.Items(value) {
		if path := credentialIn(item, depth+1); path != "" {
			return path
		}
	}
	for name, inner := range rawjson.Members(value) {
		isHolder := rawjson.Is(inner, '{') || rawjson.Is(inner, '[')
		switch plain := separators.Replace(strings.ToLower(string(name))); {
		case !rawjson.Present(inner), slices.Contains(schemaNames, plain):
		case rawjson.Is(inner, '"') && slices.Contains(credentialNames, plain), isHolder && slices.Contains(credentialHolders, plain):
			return string(name)
		default:
			if path := credentialIn(inner, depth+1); path != "" {
				return string(name) + "." + path
			}
		}
	}
	return ""
}

func (r Request) checkJSON() error {
	if err := validateBlocks(r.SystemBlocks, blocksByRole[RoleSystem], "the system prompt"); err != nil {
		return fmt.Errorf("systemBlocks: %w", err)
	}
	for i, tool := range r.Tools {
		if tooDeep(tool.Parameters) {
			return fmt.Errorf("tools[%d]: %w", i, ErrTooDeep)
		}
		if err := tool.Native.validate(); err != nil {
			return fmt.Errorf("tools[%d]: %w", i, err)
		}
	}
	if err := r.Options.Native.validate(); err != nil {
		return fmt.Errorf("options: %w", err)
	}
	if f := r.Options.Format; f != nil && tooDeep(f.Schema) {
		return fmt.Errorf("options.format.schema: %w", ErrTooDeep)
	}
	for dialect, extra := range r.Options.Extra {
		if tooDeep(extra) {
			return fmt.Errorf("options.extra[%s]: %w", dialect, ErrTooDeep)
		}
	}
	return nil
}

// tooDeep leaves room for what an adapter wraps around a provider's JSON that was itself within the limit.
func (s *ReplayState) tooDeep() bool {
	const limit = MaxNesting + 8
	if s == nil {
		return false
	}
	for _, raw := range s.Blocks {
		if rawjson.DeeperThan(raw, limit) {
			return true
		}
	}
	return rawjson.DeeperThan(s.Response, limit)
}
