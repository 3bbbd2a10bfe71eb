package openaichat

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// finishReasons calls a pause a stop, since this dialect has no word for one.
var finishReasons = map[llm.FinishKind]string{
	llm.FinishStop: "stop", llm.FinishToolCalls: "tool_calls", llm.FinishMaxTokens: "length", llm.FinishPaused: "stop",
}

type replyHead struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
}

type replyChoice struct {
	Index        int             `json:"index"`
	Message      json.RawMessage `json:"message"`
	Logprobs     *struct{}       `json:"logprobs"`
	FinishReason string          `json:"finish_reason"`
}

type replyUsage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens     int `json:"cached_tokens"`
		CacheWriteTokens int `json:"cache_write_tokens,omitempty"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

// usageOf returns nil if the counts are unknown.
func usageOf(a codec.Answer) []byte {
	if own := a.Response.Usage.In(llm.OpenAIChat); own != nil || a.Usage == nil {
		return own
	}
	u := a.Usage
	prompt := u.PromptTokens() // OpenAI's count includes the cache's
	usage := replyUsage{PromptTokens: prompt, CompletionTokens: u.OutputTokens, TotalTokens: prompt + u.OutputTokens}
	usage.PromptDetails.CachedTokens, usage.PromptDetails.CacheWriteTokens = u.CacheReadTokens, u.CacheWriteTokens
	usage.CompletionDetails.ReasoningTokens = u.ReasoningTokens
	return rawjson.Marshal(usage)
}

// finishReason is the provider's own word, unless that would hide that the reply was cut off.
func finishReason(a codec.Answer) string {
	own := a.Response.StopReason
	hidesCut := a.Finish == llm.FinishMaxTokens && (own == "stop" || own == "tool_calls")
	if own == "" || hidesCut || a.Response.Native.Dialect != llm.OpenAIChat {
		return finishReasons[a.Finish]
	}
	return own
}

// framer implements codec.Framer.
type framer struct {
	head          codec.Head
	id            string
	start         []byte // of every event, up to its choices
	before, after []byte // the text of a delta of the open block
	toolCalls     int    // so far
}

// members returns the members of a reply or an event besides its choices, and what is native in its choice.
func (f *framer) members(a codec.Answer, object string) (members, choice rawjson.Object) {
	own := rawjson.Parse(a.Response.Native.In(llm.OpenAIChat))
	choice = rawjson.Parse(own.Take(choiceMember))
	own.Take(alternativesMember)
	if f.id == "" && a.Response.Native.Dialect == llm.OpenAIChat {
		f.id = a.Response.ID
	}
	f.id = cmp.Or(f.id, "chatcmpl-"+f.head.CallID)
	named := replyHead{f.id, object, f.head.Created, cmp.Or(a.Response.Model, f.head.Model)}
	return rawjson.Parse(rawjson.Overlay(rawjson.Marshal(named), own.JSON())), choice
}

// own returns private state if the client may have it, which is only from the route that it named.
func (f *framer) own(issuer string, state []byte) json.RawMessage {
	if f.head.Elsewhere || !codec.IssuedIn(issuer, llm.OpenAIChat) {
		return nil
	}
	return wire.Read[wire.State](state).Own
}

func (f *framer) messageState(a codec.Answer) messageState {
	if a.State == nil {
		return messageState{}
	}
	state := wire.Read[messageState](f.own(a.State.Issuer, a.State.Response))
	state.Field = ""
	return state
}

func reasoningField(b llm.Block) field {
	switch named := field(rawjson.StringAt(b.Native.In(llm.OpenAIChat), "field")); named {
	case fieldReasoning, fieldReasoningText:
		return named
	default:
		return fieldReasoningContent
	}
}

// Reply implements codec.Codec.
func (Codec) Reply(h codec.Head, a codec.Answer) []byte {
	f := &framer{head: h}
	reply, _ := f.members(a, "chat.completion")
	alternatives := rawjson.Items(rawjson.Member(a.Response.Native.In(llm.OpenAIChat), alternativesMember))
	reply.Set("choices", rawjson.Array(slices.AppendSeq([][]byte{f.choice(0, a)}, alternatives)...))
	reply.Set("usage", usageOf(a))
	return reply.JSON()
}

// NewStream implements codec.Codec.
func (Codec) NewStream(h codec.Head) *codec.Stream { return codec.NewStream(&framer{head: h}) }

// choice returns a choice of an unstreamed reply.
func (f *framer) choice(index int, a codec.Answer) []byte {
	own := rawjson.Parse(rawjson.Member(a.Response.Native.In(llm.OpenAIChat), choiceMember))
	said := rawjson.Overlay(f.message(a), own.Take("delta"))
	return rawjson.Overlay(rawjson.Marshal(replyChoice{Index: index, Message: said, FinishReason: finishReason(a)}), own.JSON())
}

// message returns the message of an unstreamed reply.
func (f *framer) message(a codec.Answer) []byte {
	m, state := message{Role: "assistant"}, f.messageState(a)
	var text, refusal llm.Message
	var images [][]byte
	for _, p := range a.Parts() {
		switch {
		case !f.Shows(p):
		case p.Type == llm.BlockToolCall:
			m.ToolCalls = append(m.ToolCalls, json.RawMessage(f.toolCall(p)))
		case p.Type == llm.BlockReasoning:
			state.Field = reasoningField(p.Block)
		case p.Type == llm.BlockNative:
			images = append(images, p.Native.In(llm.OpenAIChat))
		case p.Refusal:
			refusal.Content = append(refusal.Content, p.Block)
		default:
			text.Content = append(text.Content, p.Block)
		}
	}
	m.Refusal = refusal.Text()
	if text.Content != nil || m.ToolCalls == nil && m.Refusal == "" {
		m.Content = text.Text()
	}
	m.setState(state, llm.Message{Content: a.Content}.Reasoning())
	said := rawjson.Parse(rawjson.Marshal(m))
	if m.Refusal == "" {
		said.Add("refusal", []byte("null"))
	}
	if images != nil {
		said.Add("images", rawjson.Array(images...))
	}
	return said.JSON()
}

func (f *framer) toolCall(p codec.Part) []byte {
	named := rawjson.Marshal(newToolCall(p.Block, f.own(p.Issuer, p.State)))
	if members := p.Native.In(llm.OpenAIChat); members != nil {
		return rawjson.Merge(named, members)
	}
	return named
}

func (*framer) Shows(p codec.Part) bool {
	if p.Type == llm.BlockNative {
		return p.Whole && p.Native.Dialect == llm.OpenAIChat
	}
	return p.Type == llm.BlockToolCall || p.Text != ""
}

const (
	deltaStart = `{"index":0,"delta":{`
	deltaEnd   = `},"finish_reason":null}]}` + "\n\n"
)

// eventStart returns an event up to its choices.
func eventStart(members rawjson.Object) []byte {
	object := members.JSON()
	return append(append([]byte("data: "), object[:len(object)-1]...), `,"choices":[`...)
}

// withoutLists leaves out the members that are too large to repeat in each event.
func withoutLists(members rawjson.Object) rawjson.Object {
	members.DeleteFunc(func(_ string, value []byte) bool {
		return rawjson.Is(value, '[') || rawjson.Is(value, '{') || len(value) > 256
	})
	return members
}

func (f *framer) Begin(dst []byte, a codec.Answer) []byte {
	members, _ := f.members(a, "chat.completion.chunk")
	dst = append(append(dst, eventStart(members)...), deltaStart+`"role":"assistant","content":""`+deltaEnd...)
	f.start = eventStart(withoutLists(members))
	return dst
}

func (f *framer) appendDelta(dst []byte, members string) []byte {
	return append(append(append(append(dst, f.start...), deltaStart...), members...), deltaEnd...)
}

// appendCall sends members of the latest tool call.
func (f *framer) appendCall(dst, members []byte) []byte {
	return f.appendDelta(dst, `"tool_calls":[{"index":`+strconv.Itoa(f.toolCalls-1)+","+string(members[1:])+"]")
}

func (f *framer) Open(dst []byte, p codec.Part) []byte {
	name, closing := `"content":`, ""
	switch {
	case p.Type == llm.BlockNative:
		return f.appendDelta(dst, `"images":[`+string(p.Native.JSON)+"]")
	case p.Type == llm.BlockToolCall:
		f.toolCalls++
		p.Arguments, p.State = "", nil
		dst = f.appendCall(dst, f.toolCall(p))
		name, closing = `"tool_calls":[{"index":`+strconv.Itoa(f.toolCalls-1)+`,"function":{"arguments":`, "}}]"
		if nativeType(p.Block) == customCall {
			name = `"tool_calls":[{"index":` + strconv.Itoa(f.toolCalls-1) + `,"custom":{"input":`
		}
	case p.Type == llm.BlockReasoning:
		name = `"` + string(reasoningField(p.Block)) + `":`
	case p.Refusal:
		name = `"refusal":`
	}
	f.before = append(append(append(f.before[:0], f.start...), deltaStart...), name...)
	f.after = append(append(f.after[:0], closing...), deltaEnd...)
	return dst
}

func (f *framer) Delta(dst []byte, text string) []byte {
	return append(rawjson.AppendString(append(dst, f.before...), text), f.after...)
}

// NativeDelta has nothing to do: in this dialect no delta belongs to a block.
func (*framer) NativeDelta(dst []byte, _ llm.Native) []byte { return dst }

func (f *framer) Close(dst []byte, p codec.Part) []byte {
	if extra := f.own(p.Issuer, p.State); p.Type == llm.BlockToolCall && extra != nil {
		dst = f.appendCall(dst, []byte(`{"function":{"arguments":""},"extra_content":`+string(extra)+"}"))
	}
	return dst
}

func (f *framer) NativeEvent(dst []byte, event llm.Native) []byte {
	if event.Dialect != llm.OpenAIChat {
		return dst
	}
	choice := rawjson.Overlay([]byte(`{"index":0,"delta":{},"finish_reason":null}`), []byte(event.JSON))
	return append(append(append(dst, f.start...), choice...), "]}\n\n"...)
}

func (f *framer) End(dst []byte, a codec.Answer, live bool) []byte {
	members, choice := f.members(a, "chat.completion.chunk")
	if !live && choice != nil {
		dst = f.NativeEvent(dst, native(choice.JSON()))
	}
	dst = f.appendAlternatives(dst, a)
	var private message
	private.setState(f.messageState(a), "")
	delta := rawjson.Parse(rawjson.Marshal(private)).Without("role", "content")
	dst = append(append(append(dst, eventStart(members)...), `{"index":0,"delta":`...), delta.JSON()...)
	dst = append(rawjson.AppendString(append(dst, `,"finish_reason":`...), finishReason(a)), "}]}\n\n"...)
	if usage := usageOf(a); f.head.StreamUsage && usage != nil {
		dst = append(append(dst, eventStart(withoutLists(members))...), `],"usage":`...)
		dst = append(append(dst, usage...), "}\n\n"...)
	}
	return append(dst, "data: [DONE]\n\n"...)
}
