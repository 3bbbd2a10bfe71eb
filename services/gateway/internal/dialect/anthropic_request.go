package dialect

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/conversation"
)

// Anthropic is the dialect of POST /v1/messages.
type Anthropic struct{}

// Name implements Dialect.
func (Anthropic) Name() llm.Dialect { return llm.Anthropic }

type claudeMessage struct {
	Role    llm.Role            `json:"role"`
	Content textOr[claudeBlock] `json:"content"`
}

// claudePart is text or an image. It cannot nest, so decoding takes time in proportion to size.
type claudePart struct {
	Type   string `json:"type"`
	Text   string `json:"text"`
	Source struct {
		Type      string `json:"type"`
		MediaType string `json:"media_type"`
		Data      string `json:"data"`
		URL       string `json:"url"`
	} `json:"source"`
	CacheControl *cacheControl `json:"cache_control"`
}

// claudeBlock has no field for a signature or for redacted thinking: nothing shows who issued what a client sends.
type claudeBlock struct {
	claudePart
	Thinking  string             `json:"thinking"`
	ID        string             `json:"id"`
	Name      string             `json:"name"`
	Input     json.RawMessage    `json:"input"`
	ToolUseID string             `json:"tool_use_id"`
	Content   textOr[claudePart] `json:"content"`
	IsError   bool               `json:"is_error"`
}

type claudeTool struct {
	Type         string          `json:"type"`
	Name         string          `json:"name"`
	Description  string          `json:"description"`
	InputSchema  json.RawMessage `json:"input_schema"`
	Strict       bool            `json:"strict"`
	CacheControl *cacheControl   `json:"cache_control"`
}

// Parse implements Dialect.
func (d Anthropic) Parse(body []byte) (Request, error) {
	var req Request
	f := readFields(body)
	f.refuse("mcp_servers", "a request names a route, never an address or a key", "[]")
	f.take("model", &req.Model)
	f.take("stream", &req.Stream)
	f.takeLimit("max_tokens", &req.Options.MaxTokens)
	f.take("temperature", &req.Options.Temperature)
	f.take("top_p", &req.Options.TopP)
	f.take("stop_sequences", &req.Options.Stop)

	var system textOr[claudePart]
	f.take("system", &system)
	instructions, err := system.blocks(claudePart.convert)
	f.check("system", cmp.Or(err, req.setSystem(instructions)))

	var messages []claudeMessage
	f.take("messages", &messages)
	for i, m := range messages {
		content, err := m.Content.blocks(claudeBlock.convert)
		if err == nil {
			err = req.addMessage(llm.Message{Role: m.Role, Content: content})
		}
		if err != nil {
			f.check(fmt.Sprintf("messages[%d]", i), err)
			break
		}
	}
	takeClaudeTools(f, &req)
	takeClaudeToolChoice(f, &req.Options)
	takeClaudeOutput(f, &req.Options)
	return f.finish(req, d.Name())
}

func (p claudePart) convert() (llm.Block, error) {
	block := llm.Block{Type: llm.BlockImage, Cache: p.CacheControl.mark()}
	switch {
	case p.Type == "text":
		block.Type, block.Text = llm.BlockText, p.Text
	case p.Type != "image":
		return block, fmt.Errorf("a block of type %.40q is not supported", p.Type)
	case p.Source.Type == "base64":
		block.MediaType, block.Data = p.Source.MediaType, p.Source.Data
	case p.Source.Type == "url":
		block.URL = p.Source.URL
	default:
		return block, fmt.Errorf("an image source of type %.40q is not supported: want base64 or url", p.Source.Type)
	}
	return block, nil
}

func (b claudeBlock) convert() (llm.Block, error) {
	switch b.Type {
	case "thinking":
		return llm.Block{Type: llm.BlockReasoning, Text: b.Thinking}, nil
	case "redacted_thinking":
		return llm.Block{}, nil
	case "tool_use":
		arguments := cmp.Or(string(orNil(b.Input)), "{}")
		return llm.Block{Type: llm.BlockToolCall, ID: b.ID, Name: b.Name, Arguments: arguments, Cache: b.CacheControl.mark()}, nil
	case "tool_result":
		content, err := b.Content.blocks(claudePart.convert)
		return llm.Block{Type: llm.BlockToolResult, ToolCallID: b.ToolUseID, Content: content, IsError: b.IsError, Cache: b.CacheControl.mark()}, err
	default:
		return b.claudePart.convert()
	}
}

// takeClaudeTools leaves the tools that Anthropic defines, such as web search, for Anthropic's routes.
func takeClaudeTools(f *fields, req *Request) {
	var tools, builtIn []json.RawMessage
	f.take("tools", &tools)
	for i, raw := range tools {
		var t claudeTool
		if err := json.Unmarshal(raw, &t); err != nil {
			f.check(fmt.Sprintf("tools[%d]", i), Reword(err))
			return
		}
		if t.Type != "" && t.Type != "custom" {
			builtIn, req.Native = append(builtIn, raw), fmt.Sprintf("the tool type %.40q", t.Type)
			continue
		}
		req.Tools = append(req.Tools, llm.Tool{
			Name: t.Name, Description: t.Description, Parameters: orNil(t.InputSchema), Strict: t.Strict, Cache: t.CacheControl.mark(),
		})
	}
	if builtIn != nil {
		f.pass("tools", builtIn)
	}
}

var claudeToolModes = map[string]llm.ToolMode{"auto": llm.ToolAuto, "none": llm.ToolNone, "any": llm.ToolRequired, "tool": llm.ToolRequired}

func takeClaudeToolChoice(f *fields, o *llm.Options) {
	var choice struct {
		Type   string `json:"type"`
		Name   string `json:"name"`
		Serial bool   `json:"disable_parallel_tool_use"`
	}
	if !f.take("tool_choice", &choice) {
		return
	}
	mode, ok := claudeToolModes[choice.Type]
	if !ok || (choice.Type == "tool") != (choice.Name != "") {
		f.check("tool_choice", errors.New("want the type auto, any or none, or the type tool with a name"))
	}
	if o.ToolChoice = (&llm.ToolChoice{Mode: mode, Name: choice.Name}); choice.Serial {
		o.ParallelToolCalls = new(false)
	}
}

// takeClaudeOutput reads thinking and output_config, which together say how hard to think.
func takeClaudeOutput(f *fields, o *llm.Options) {
	var thinking struct {
		Type         string `json:"type"`
		BudgetTokens int    `json:"budget_tokens,omitempty"`
	}
	thinks, output := f.take("thinking", &thinking), &fields{}
	f.take("output_config", &output.rest)
	switch {
	case !thinks:
	case thinking.Type == "enabled" && thinking.BudgetTokens > 0:
		o.ReasoningBudget = thinking.BudgetTokens
	case thinking.Type == "adaptive":
		o.ReasoningEffort = "high" // Anthropic's default
		output.take("effort", &o.ReasoningEffort)
	case thinking.Type == "disabled":
		f.pass("thinking", thinking) // as an effort of "none", models that never reason would refuse it
	default:
		f.check("thinking", errors.New("want the type adaptive or disabled, or the type enabled with budget_tokens"))
	}
	var format struct {
		Schema json.RawMessage `json:"schema"`
	}
	if output.take("format", &format) || f.take("output_format", &format) {
		o.Format = &llm.Format{Schema: orNil(format.Schema)}
	}
	if f.check("output_config", output.err); len(output.rest) > 0 {
		f.pass("output_config", output.rest)
	}
}

// inputObject returns a tool call's arguments as the object that this dialect requires.
// Anything else is wrapped, so that the client sees what the model wrote and runs no tool on a guess.
func inputObject(arguments string) json.RawMessage {
	raw := bytes.TrimSpace([]byte(arguments))
	switch {
	case len(raw) == 0:
		return json.RawMessage("{}")
	case raw[0] == '{' && json.Valid(raw):
		return raw
	default:
		return append(appendString([]byte(`{"`+conversation.InvalidArguments+`":`), arguments), '}')
	}
}
