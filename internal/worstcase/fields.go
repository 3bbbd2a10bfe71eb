package worstcase

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// maxCount and maxRepeats keep products of a request's numbers from overflowing. No provider accepts as much.
const maxCount, maxRepeats = 1 << 24, 1 << 10

// fields is what a body's fields say of its cost, in any dialect.
type fields struct {
	maxOutput, choices int
	hiddenTokens       int // that the provider adds to the prompt
	toolUses           int
	storedInput        bool // the provider adds input that it holds
	unbounded          string
	surcharged         string

	uncapped string // a vendor's tool with no cap of its own
	maxUses  int    // of all tools together
}

func readFields(body []byte) fields {
	f := fields{choices: 1}
	f.read(body)
	switch {
	case f.uncapped != "" && f.maxUses > 0:
		f.toolUses += f.maxUses
	case f.uncapped != "":
		f.unbounded = fmt.Sprintf("the vendor's tool %.60q", f.uncapped)
	}
	return f
}

func (f *fields) read(object []byte) {
	for name, value := range rawjson.Members(object) {
		if string(name) == "web_search_options" && rawjson.Is(value, '{') { // even an empty one turns the search on
			f.unbounded = string(name)
		}
		if !rawjson.Present(value) {
			continue
		}
		switch name := string(name); name {
		case "max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens":
			f.maxOutput = max(f.maxOutput, count(value, maxCount))
		case "n", "best_of", "candidateCount", "candidate_count":
			f.choices = max(f.choices, count(value, maxRepeats))
		case "generationConfig", "generation_config":
			f.read(value)
		case "max_tool_calls":
			f.maxUses = count(value, maxRepeats)
		case "tools", "functions":
			f.hiddenTokens += toolPromptTokens
			for tool := range rawjson.Items(value) {
				f.readTool(tool)
			}
		case "previous_response_id", "conversation", "prompt", "cachedContent", "cached_content":
			f.storedInput = true
		case "mcp_servers", "plugins":
			f.unbounded = name
		default:
			if usual, ok := surcharges[name]; ok && !slices.Contains(usual, rawjson.String(value)) {
				f.surcharged = name
			}
		}
	}
}

func (f *fields) readTool(tool []byte) {
	switch kind := rawjson.StringAt(tool, "type"); {
	case kind == "function", kind == "custom", kind == "namespace", kind == "" && rawjson.Member(tool, "name") != nil:
	case kind == "": // Gemini names a tool by its field
		for name := range rawjson.Members(tool) {
			if name := string(name); name != "functionDeclarations" && name != "function_declarations" {
				f.uncapped = name
			}
		}
	case clientTool.MatchString(kind), rawjson.StringAt(tool, "execution") == "client":
		f.hiddenTokens += vendorToolTokens
	default:
		f.hiddenTokens += vendorToolTokens
		uses := count(rawjson.Member(tool, "max_uses"), maxRepeats)
		if f.toolUses += uses; uses == 0 {
			f.uncapped = kind
		}
	}
}

// count returns 0 for anything but a positive number.
func count(value []byte, most int) int {
	n, _ := strconv.ParseFloat(string(value), 64)
	return int(min(max(n, 0), float64(most)))
}
