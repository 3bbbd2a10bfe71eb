package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// OpenAI is the dialect of POST /v1/chat/completions.
type OpenAI struct{}

// Name implements Dialect.
func (OpenAI) Name() llm.Dialect { return llm.OpenAIChat }

type chatMessage struct {
	Role             string           `json:"role"`
	Content          textOr[chatPart] `json:"content"`
	Refusal          string           `json:"refusal"`
	ReasoningContent string           `json:"reasoning_content"`
	ToolCalls        []chatToolCall   `json:"tool_calls"`
	ToolCallID       string           `json:"tool_call_id"`
	FunctionCall     json.RawMessage  `json:"function_call"`
}

type chatPart struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Refusal  string `json:"refusal"`
	ImageURL struct {
		URL    string `json:"url"`
		Detail string `json:"detail"`
	} `json:"image_url"`
	CacheControl *cacheControl `json:"cache_control"`
}

type chatToolCall struct {
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type chatTool struct {
	Type         string        `json:"type"`
	Function     llm.Tool      `json:"function"`
	CacheControl *cacheControl `json:"cache_control"`
}

// Parse implements Dialect.
func (d OpenAI) Parse(body []byte) (Request, error) {
	var req Request
	f := readFields(body)
	f.refuse("n", "a call has one answer", "1")
	f.refuse("logprobs", "log probabilities are not recorded", "false")
	f.refuse("top_logprobs", "log probabilities are not recorded", "0")
	f.refuse("audio", "a reply holds text, reasoning and tool calls")
	f.refuse("functions", "use tools")
	f.refuse("function_call", "use tool_choice")
	var modalities []string
	if f.take("modalities", &modalities) && strings.Join(modalities, ",") != "text" {
		f.check("modalities", errors.New("not supported: only text is"))
	}

	f.take("model", &req.Model)
	f.take("stream", &req.Stream)
	var streamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	}
	f.take("stream_options", &streamOptions)
	req.StreamUsage = streamOptions.IncludeUsage

	var messages []chatMessage
	f.take("messages", &messages)
	var system []llm.Block
	for i, m := range messages {
		message, err := m.convert()
		if err == nil && message.Role == llm.RoleSystem && len(req.Messages) == 0 {
			system = append(system, message.Content...)
		} else if err == nil {
			err = req.addMessage(message)
		}
		if err != nil {
			f.check(fmt.Sprintf("messages[%d]", i), err)
			break
		}
	}
	if len(req.Messages) == 0 && len(system) > 0 {
		// OpenAI answers bare instructions; other providers need a turn to answer.
		req.Messages, system = []llm.Message{llm.User(system...)}, nil
	}
	f.check("messages", req.setSystem(system))
	takeChatTools(f, &req)
	takeChatOptions(f, &req.Options)
	if present(f.rest["web_search_options"]) {
		req.Native = "web_search_options"
	}
	return f.finish(req, d.Name())
}

func (m chatMessage) convert() (llm.Message, error) {
	content, err := m.Content.blocks(chatPart.convert)
	if err != nil {
		return llm.Message{}, err
	}
	switch m.Role {
	case "system", "developer":
		return llm.Message{Role: llm.RoleSystem, Content: content}, nil
	case "user":
		return llm.User(content...), nil
	case "tool":
		return llm.ToolResult(m.ToolCallID, content...), nil
	case "assistant":
		return m.assistant(content)
	default:
		return llm.Message{}, fmt.Errorf("the role %.40q is not supported: want system, developer, user, assistant or tool", m.Role)
	}
}

func (m chatMessage) assistant(said []llm.Block) (llm.Message, error) {
	if present(m.FunctionCall) {
		return llm.Message{}, errors.New("function_call is not supported: use tool_calls")
	}
	content := append([]llm.Block{{Type: llm.BlockReasoning, Text: m.ReasoningContent}, llm.Text(m.Refusal)}, said...)
	for _, call := range m.ToolCalls {
		if call.Type != "" && call.Type != "function" {
			return llm.Message{}, fmt.Errorf("a tool call of type %.40q is not supported", call.Type)
		}
		content = append(content, llm.Block{Type: llm.BlockToolCall, ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
	}
	return llm.Message{Role: llm.RoleAssistant, Content: content}, nil
}

func (p chatPart) convert() (llm.Block, error) {
	block := llm.Block{Type: llm.BlockText, Text: cmp.Or(p.Text, p.Refusal), Cache: p.CacheControl.mark()}
	switch p.Type {
	case "text", "refusal":
		return block, nil
	case "image_url":
		block.Type, block.Text, block.URL = llm.BlockImage, "", p.ImageURL.URL
		if p.ImageURL.Detail != "auto" {
			block.Detail = p.ImageURL.Detail
		}
		if rest, ok := strings.CutPrefix(block.URL, "data:"); ok {
			if block.MediaType, block.Data, ok = strings.Cut(rest, ";base64,"); !ok {
				return block, errors.New("an image's data URL must be data:<media type>;base64,<data>")
			}
			block.URL = ""
		}
		return block, nil
	default:
		return block, fmt.Errorf("a part of type %.40q is not supported: want text or image_url", p.Type)
	}
}

func takeChatTools(f *fields, req *Request) {
	var tools []chatTool
	f.take("tools", &tools)
	for i, tool := range tools {
		if tool.Type != "" && tool.Type != "function" {
			f.check(fmt.Sprintf("tools[%d]", i), fmt.Errorf("the type %.40q is not supported: want function", tool.Type))
			return
		}
		tool.Function.Parameters, tool.Function.Cache = orNil(tool.Function.Parameters), tool.CacheControl.mark()
		req.Tools = append(req.Tools, tool.Function)
	}
	f.take("parallel_tool_calls", &req.Options.ParallelToolCalls)
	var raw json.RawMessage
	if !f.take("tool_choice", &raw) {
		return
	}
	choice, named := &llm.ToolChoice{}, chatTool{}
	if json.Unmarshal(raw, &choice.Mode) != nil {
		if json.Unmarshal(raw, &named) != nil || named.Function.Name == "" {
			f.check("tool_choice", errors.New("not supported: want auto, none, required or one function"))
		}
		choice.Mode, choice.Name = llm.ToolRequired, named.Function.Name
	}
	req.Options.ToolChoice = choice
}

func takeChatOptions(f *fields, o *llm.Options) {
	f.takeLimit("max_tokens", &o.MaxTokens)
	f.takeLimit("max_completion_tokens", &o.MaxTokens)
	f.take("temperature", &o.Temperature)
	f.take("top_p", &o.TopP)
	f.take("reasoning_effort", &o.ReasoningEffort)
	var stop textOr[string]
	f.take("stop", &stop)
	if o.Stop = stop.parts; stop.text != nil {
		o.Stop = []string{*stop.text}
	}
	var format struct {
		Type       string     `json:"type"`
		JSONSchema llm.Format `json:"json_schema"`
	}
	if !f.take("response_format", &format) {
		return
	}
	switch format.Type {
	case "text":
	case "json_object", "json_schema":
		format.JSONSchema.Schema = orNil(format.JSONSchema.Schema)
		o.Format = &format.JSONSchema
	default:
		f.check("response_format", fmt.Errorf("the type %.40q is not supported: want text, json_object or json_schema", format.Type))
	}
}
