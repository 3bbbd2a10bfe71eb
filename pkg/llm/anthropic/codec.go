package anthropic

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// Codec is the client's side of the dialect. It is exported for the gateway, and may change.
type Codec struct{}

// Name implements codec.Codec.
func (Codec) Name() llm.Dialect { return llm.Anthropic }

// CarriesState implements codec.Codec.
func (Codec) CarriesState() bool { return true }

// Parse implements codec.Codec.
func (Codec) Parse(body []byte, header http.Header) (codec.Request, error) {
	var req codec.Request
	f := codec.ReadBody(body)
	if f.Has("thread") {
		// A thread's history would stay with one provider, out of reach of the log and of any fallback.
		return req, &codec.Refusal{Code: "thread_unsupported_request", Message: "thread: not supported: send the whole conversation, without a thread"}
	}
	f.Take("model", &req.Model)
	f.Take("stream", &req.Stream)
	req.SetSystem(f.Content("system", blockReader(llm.RoleSystem)))
	var messages messageReader
	f.Each("messages", messages.read)
	messages.endMessage()
	req.Messages = messages.all
	f.Each("tools", func(t *codec.Fields) { req.Tools = append(req.Tools, readTool(t)) })
	spelling := readOptions(f, &req.Options)
	req.Options.Betas = codec.Betas(llm.Anthropic, header, betaHeader)
	return f.Finish(req, llm.Anthropic, spelling)
}

type messageReader struct {
	all    []llm.Message
	states carriedStates // of the last message
	asking bool          // the last message calls tools
}

func (r *messageReader) read(f *codec.Fields) {
	var m llm.Message
	f.Take("role", &m.Role)
	repeatsRole := len(r.all) > 0 && r.all[len(r.all)-1].Role == m.Role
	// A history has nothing between tool calls and their results, so a reply that goes on in a second message is one message.
	continues := repeatsRole && r.asking
	if !continues {
		r.endMessage()
	}
	read := blockReader(m.Role)
	if m.Role == llm.RoleAssistant {
		read = r.states.read
	}
	plain := !rawjson.Is(f.Rest.Get("content"), '[')
	m.Content = slices.DeleteFunc(f.Content("content", read), func(b llm.Block) bool { return b.Type == "" })
	if m.Content == nil && f.Has("content") {
		m.Content, plain = []llm.Block{llm.Text("")}, true
	}
	if plain {
		r.states.blocks = append(r.states.blocks, nil)
	}
	if repeatsRole { // the encoder joins neighbours of one role, unless the second has something native
		f.Rest.Set("role", rawjson.Quote(string(m.Role)))
	}
	m.Native = codec.NativeOf(llm.Anthropic, f.Leftover())
	f.Err = cmp.Or(f.Err, m.Validate())
	if f.Err != nil {
		return
	}
	r.asking = r.asking || len(m.ToolCalls()) > 0
	if !continues {
		r.all = append(r.all, m)
		return
	}
	m.Content[0].Native = codec.BeginMessage(llm.Anthropic, m.Content[0].Native, m.Native)
	last := &r.all[len(r.all)-1]
	last.Content = append(last.Content, m.Content...)
}

// endMessage gives the last message its private state.
func (r *messageReader) endMessage() {
	if n := len(r.all); n > 0 {
		r.all[n-1].Source.ReplayState = r.states.replayState(r.all[n-1].Content)
	}
	r.states, r.asking = carriedStates{}, false
}

// inResult stands for a role among the places where a block can be.
const inResult llm.Role = "tool_result"

// namedBlocks lists the types that have a neutral form in each place. Any other block is kept whole.
var namedBlocks = map[llm.Role][]string{
	llm.RoleSystem:    {"text"},
	llm.RoleUser:      {"text", "image", "document", "tool_result"},
	llm.RoleAssistant: {"text", "thinking", "redacted_thinking", "tool_use"},
	inResult:          {"text", "image", "document"},
}

var namedSources = []string{"image base64", "image url", "document base64", "document url", "document text"}

func blockReader(place llm.Role) func(*codec.Fields) llm.Block {
	return func(f *codec.Fields) llm.Block { return readBlock(f, place) }
}

func readBlock(f *codec.Fields, place llm.Role) llm.Block {
	var kind string
	f.Take("type", &kind)
	if !slices.Contains(namedBlocks[place], kind) {
		return f.NativeBlock(llm.Anthropic)
	}
	b := llm.Block{Cache: f.TakeCacheMark()}
	switch kind {
	case "text":
		b.Type = llm.BlockText
		f.Take("text", &b.Text)
	case "thinking", "redacted_thinking":
		b.Type = llm.BlockReasoning
		f.Take("thinking", &b.Text)
	case "tool_use":
		input := json.RawMessage("{}")
		f.Take("id", &b.ID)
		f.Take("name", &b.Name)
		f.Take("input", &input)
		b.Type, b.Arguments = llm.BlockToolCall, string(input)
	case "tool_result":
		b.Type = llm.BlockToolResult
		f.Take("tool_use_id", &b.ToolCallID)
		f.TakeIfSet("is_error", &b.IsError)
		b.Content = f.Content("content", blockReader(inResult))
	default:
		if !readMedia(f, kind, &b) {
			return f.NativeBlock(llm.Anthropic)
		}
	}
	b.Native = codec.NativeOf(llm.Anthropic, f.Leftover())
	return b
}

// readMedia reports whether an image or document has a source with a neutral form.
func readMedia(f *codec.Fields, kind string, b *llm.Block) bool {
	b.Type = llm.BlockType(kind)
	var sourceType string
	f.Within("source", func(source *codec.Fields) {
		source.Take("type", &sourceType)
		switch sourceType {
		case "url":
			source.Take("url", &b.URL)
		case "text":
			source.Take("media_type", &b.MediaType)
			source.Take("data", &b.Text)
		case "base64":
			source.Take("media_type", &b.MediaType)
			source.Take("data", &b.Data)
		}
	})
	if b.Type == llm.BlockDocument {
		f.TakeIfSet("title", &b.Name)
	}
	return slices.Contains(namedSources, kind+" "+sourceType) && (b.URL != "" || b.Text != "" || b.Data != "")
}

// carriedStates gathers the private state that a client sends with the blocks of a reply.
type carriedStates struct {
	issuer  string
	blocks  []json.RawMessage
	isReply bool
}

// read returns the zero Block for one that only names the reply's issuer.
func (c *carriedStates) read(f *codec.Fields) llm.Block {
	var issuer string
	var own []byte
	if kind := f.Peek("type"); kind == "thinking" || kind == "redacted_thinking" {
		var state blockState
		f.Take("data", &state.Data)
		f.Take("signature", &state.Signature)
		issuer, own = state.origin()
	}
	if c.issuer == "" {
		c.issuer = issuer
	}
	if string(own) == noState {
		return llm.Block{}
	}
	if issuer != c.issuer {
		own = nil // a message has one issuer
	}
	c.blocks, c.isReply = append(c.blocks, own), true
	return readBlock(f, llm.RoleAssistant)
}

// origin returns who issued a block's state, and that state in the issuer's own form.
func (s blockState) origin() (issuer string, own []byte) {
	token := s.Data
	if token == "" && s.Signature != nil {
		token = *s.Signature
	}
	if issuer, own, ours := codec.Unwrap(token); ours {
		return issuer, own
	}
	return codec.Untagged(llm.Anthropic, ""), rawjson.Marshal(s)
}

func (c *carriedStates) replayState(content []llm.Block) *llm.ReplayState {
	if c.issuer == "" && c.isReply && slices.ContainsFunc(content, mayBePrivate) {
		c.issuer = codec.Untagged(llm.Anthropic, "")
	}
	if c.issuer == "" {
		return nil
	}
	return wire.Carried(c.issuer, c.blocks, nil)
}

// mayBePrivate reports whether a block has more that is native than the spelling of its cache mark.
func mayBePrivate(b llm.Block) bool {
	return len(rawjson.Parse(b.Native.In(llm.Anthropic)).Without("cache_control", codec.MessageMember).WithoutEmpty()) > 0
}

func readTool(f *codec.Fields) llm.Tool {
	var t llm.Tool
	if kind := f.Peek("type"); kind != "" && kind != "custom" {
		whole := f.NativeBlock(llm.Anthropic)
		return llm.Tool{Type: kind, Name: f.Peek("name"), Cache: whole.Cache, Native: whole.Native}
	}
	f.Take("name", &t.Name)
	f.TakeIfSet("description", &t.Description)
	f.Take("input_schema", &t.Parameters)
	f.TakeIfSet("strict", &t.Strict)
	t.Cache = f.TakeCacheMark()
	t.Native = codec.NativeOf(llm.Anthropic, f.Leftover())
	return t
}
