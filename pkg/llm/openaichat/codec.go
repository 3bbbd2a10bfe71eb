package openaichat

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// Codec is the client's side of the dialect. It is exported for the gateway, and may change.
type Codec struct{}

// Name implements codec.Codec.
func (Codec) Name() llm.Dialect { return llm.OpenAIChat }

// CarriesState implements codec.Codec. OpenAI's SDKs have no field for it.
func (Codec) CarriesState() bool { return false }

// Parse implements codec.Codec.
func (Codec) Parse(body []byte, header http.Header) (codec.Request, error) {
	var req codec.Request
	f := codec.ReadBody(body)
	f.Refuse("audio", "spoken replies are not recorded")
	f.Refuse("functions", "use tools")
	f.Refuse("function_call", "use tool_choice")
	f.Take("model", &req.Model)
	f.Take("stream", &req.Stream)
	var stream streamOptions
	f.Take("stream_options", &stream)
	req.StreamUsage = stream.IncludeUsage
	f.Each("messages", func(m *codec.Fields) { req.Messages = append(req.Messages, readMessage(m)) })
	liftSystem(&req)
	f.Each("tools", func(t *codec.Fields) { req.Tools = append(req.Tools, readTool(t)) })
	spelling := readOptions(f, &req.Options)
	req.Options.Betas = codec.Betas(llm.OpenAIChat, header, wire.OpenAIBetaHeader)
	return f.Finish(req, llm.OpenAIChat, spelling)
}

// liftSystem makes the opening system messages the system prompt.
func liftSystem(req *codec.Request) {
	opening := slices.IndexFunc(req.Messages, func(m llm.Message) bool { return m.Role != llm.RoleSystem })
	if opening < 0 { // OpenAI answers bare instructions; other providers need a turn to answer
		for i, m := range req.Messages {
			req.Messages[i].Role = llm.RoleUser
			req.Messages[i].Native = native(rawjson.Overlay([]byte(`{"role":"system"}`), m.Native.In(llm.OpenAIChat)))
		}
		return
	}
	var blocks []llm.Block
	for i, m := range req.Messages[:opening] {
		if i > 0 || m.Native != (llm.Native{}) {
			m.Content[0].Native = codec.BeginMessage(llm.OpenAIChat, m.Content[0].Native, m.Native)
		}
		blocks = append(blocks, m.Content...)
	}
	req.Messages = req.Messages[opening:]
	req.SetSystem(blocks)
}

func native(object []byte) llm.Native { return codec.NativeOf(llm.OpenAIChat, object) }

func readMessage(f *codec.Fields) llm.Message {
	var role string
	f.Take("role", &role)
	m := llm.Message{Role: llm.Role(role)}
	m.Content = f.Content("content", func(f *codec.Fields) llm.Block { return readPart(f, role) })
	if m.Content == nil && f.Has("content") && role != "assistant" {
		m.Content = []llm.Block{llm.Text("")}
	}
	switch role {
	case "system", "user":
	case "developer":
		m.Role = llm.RoleSystem
		f.Rest.Set("role", []byte(`"developer"`))
	case "tool":
		var id string
		f.Take("tool_call_id", &id)
		m = llm.ToolResult(id, m.Content...)
	case "assistant":
		readAssistant(f, &m)
	default:
		f.Check("role", fmt.Errorf("%.40q is not supported: want system, developer, user, assistant or tool", role))
	}
	absent := f.Rest.Get("content") == nil && rawjson.Member(f.Raw, "content") == nil
	members := rawjson.Parse(f.Leftover())
	if absent { // the encoder would write null, which some servers refuse
		members.Add("content", []byte("null"))
	}
	m.Native = native(members.JSONOrNil())
	f.Err = cmp.Or(f.Err, m.Validate())
	return m
}

// namedParts lists the types that have a neutral form in each role. Any other part is kept whole.
var namedParts = map[string][]string{
	"system": {"text"}, "developer": {"text"}, "assistant": {"text", "refusal"},
	"user": {"text", "image_url", "file"}, "tool": {"text", "image_url", "file"},
}

func readPart(f *codec.Fields, role string) llm.Block {
	var kind string
	f.Take("type", &kind)
	if !slices.Contains(namedParts[role], kind) {
		return f.NativeBlock(llm.OpenAIChat)
	}
	b := llm.Block{Type: llm.BlockText, Cache: f.TakeCacheMark()}
	switch kind {
	case "text":
		f.Take("text", &b.Text)
	case "refusal":
		b.Refusal = true
		f.Take("refusal", &b.Text)
		f.Rest.Set("type", []byte(`"refusal"`)) // which tells it from the message's own member
	default:
		if !readMedia(f, kind, &b) {
			return f.NativeBlock(llm.OpenAIChat)
		}
	}
	b.Native = native(f.Leftover())
	return b
}

// readMedia reports whether an image or file has its data or a URL, and not only an id at the provider.
func readMedia(f *codec.Fields, kind string, b *llm.Block) bool {
	if !rawjson.Is(f.Rest.Get(kind), '{') {
		return false
	}
	f.Within(kind, func(media *codec.Fields) {
		if kind == "file" {
			b.Type = llm.BlockDocument
			media.Take("file_data", &b.URL)
			media.TakeIfSet("filename", &b.Name)
			return
		}
		b.Type = llm.BlockImage
		media.Take("url", &b.URL)
		if media.Peek("detail") != "auto" {
			media.TakeIfSet("detail", &b.Detail)
		}
	})
	*b = wire.Inline(*b)
	return b.Data != "" || strings.Contains(b.URL, "://")
}

// readAssistant adds the reasoning, refusal and tool calls to a reply's content.
func readAssistant(f *codec.Fields, m *llm.Message) {
	f.Refuse("function_call", "use tool_calls")
	var state messageState
	var leading []llm.Block
	for _, name := range []field{fieldReasoningContent, fieldReasoning, fieldReasoningText} {
		if state.Field == "" && rawjson.Is(f.Rest.Get(string(name)), '"') {
			state.Field = name
			leading = append(leading, llm.Block{Type: llm.BlockReasoning})
			f.Take(string(name), &leading[0].Text)
		}
	}
	f.TakeIfSet("reasoning_details", &state.Details)
	f.TakeIfSet("reasoning_opaque", &state.Opaque)
	f.TakeIfSet("extra_content", &state.Extra)
	if refusal := (llm.Block{Type: llm.BlockText, Refusal: true}); f.TakeIfSet("refusal", &refusal.Text) {
		leading = append(leading, refusal)
	}
	m.Content = append(slices.DeleteFunc(leading, func(b llm.Block) bool { return b.Text == "" }), m.Content...)
	private := slices.ContainsFunc(m.Content, func(b llm.Block) bool { return b.Type == llm.BlockNative })
	blockStates := make([]json.RawMessage, len(m.Content))
	if rawjson.Present(f.Rest.Get("tool_calls")) {
		f.Each("tool_calls", func(call *codec.Fields) {
			var extra json.RawMessage
			private = call.TakeIfSet("extra_content", &extra) || private
			m.Content, blockStates = append(m.Content, readCall(call)), append(blockStates, extra)
		})
	}
	if len(m.Content) == 0 {
		m.Content = []llm.Block{llm.Text("")}
	}
	switch own := rawjson.Marshal(state); {
	case rawjson.Present(own):
		m.Source.ReplayState = wire.Carried(codec.Untagged(llm.OpenAIChat, ""), blockStates, rawjson.Compact(own))
	case private:
		m.Source.ReplayState = wire.Carried(codec.Untagged(llm.OpenAIChat, ""), blockStates, nil)
	}
}

func readCall(f *codec.Fields) llm.Block {
	b := llm.Block{Type: llm.BlockToolCall}
	f.Take("id", &b.ID)
	kind, arguments := "function", "arguments"
	switch f.Peek("type") {
	case "function":
		f.Rest.Take("type")
	case customCall:
		kind, arguments = customCall, "input"
	case "":
	default:
		f.Check("type", errors.New("not supported: want function or custom"))
	}
	f.Within(kind, func(called *codec.Fields) {
		called.Take("name", &b.Name)
		if rawjson.Is(called.Rest.Get(arguments), '{') { // as Mistral and Ollama allow
			b.Arguments = string(rawjson.Compact(called.Rest.Get(arguments)))
		} else {
			called.Take(arguments, &b.Arguments)
		}
	})
	b.Native = native(f.Leftover())
	return b
}

func readTool(f *codec.Fields) llm.Tool {
	var t llm.Tool
	kind := f.Peek("type")
	if kind != "" && kind != "function" {
		whole := f.NativeBlock(llm.OpenAIChat)
		return llm.Tool{Type: kind, Name: rawjson.StringAt(f.Rest.Get(kind), "name"), Cache: whole.Cache, Native: whole.Native}
	}
	f.Rest.Take("type")
	f.Within("function", func(function *codec.Fields) {
		function.Take("name", &t.Name)
		function.TakeIfSet("description", &t.Description)
		function.Take("parameters", &t.Parameters)
		function.TakeIfSet("strict", &t.Strict)
	})
	t.Cache = f.TakeCacheMark()
	members := rawjson.Parse(f.Leftover())
	if kind == "" {
		members.Add("type", []byte("null")) // which removes the encoder's
	}
	t.Native = native(members.JSONOrNil())
	return t
}
