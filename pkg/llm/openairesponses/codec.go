package openairesponses

import (
	"errors"
	"net/http"
	"slices"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// Codec is the client's side of the dialect, for one response, which Answering names before any of it is written.
// It is exported for the gateway, and may change.
type Codec struct {
	// Store has the responses that a request may refer to. With none, it may refer to none.
	Store Store

	id      ID
	serving Serving
	echo    []byte // the members of a response that repeat its request
	forms   map[string]toolForm
	// providerIDs are those that have gone out.
	providerIDs map[string]string
	sequence    int  // the next event's number
	opened      bool // the events that open the response have gone out ahead of any attempt
}

// Store finds what earlier responses left in the log.
type Store interface {
	// Conversation returns a response's request, with its reply as the last message.
	Conversation(responseID string) (llm.Request, error)
	// Item returns an item of a response, from Codec.ReferableItems or Codec.InputItems.
	Item(id string) ([]byte, error)
}

// Serving is what a request asks of the gateway and not of the model. The log keeps it with the call's options.
type Serving struct {
	Previous   string `json:"previous,omitempty"`
	Unstored   bool   `json:"unstored,omitempty"`
	Background bool   `json:"background,omitempty"`
	// Live says that a background response's events follow an attempt as it runs, and do not wait for its success.
	Live bool `json:"live,omitempty"`
}

// ServingOf returns how a call is served, and whether it is a response at all.
func ServingOf(o llm.Options) (Serving, bool) {
	return wire.Read[Serving](rawjson.Member(o.Native.In(llm.OpenAIResponses), codec.GatewayMember)), o.Native.Dialect == llm.OpenAIResponses
}

// Apply records in a call's options how it is served.
func (s Serving) Apply(o *llm.Options) {
	var members rawjson.Object
	if s != (Serving{}) {
		members.Add(codec.GatewayMember, rawjson.Marshal(s))
	}
	o.Native = native(members.JSON())
}

var errMissing = errors.New("it is missing")

// Name implements codec.Codec.
func (*Codec) Name() llm.Dialect { return llm.OpenAIResponses }

// CarriesState implements codec.Codec.
func (*Codec) CarriesState() bool { return true }

// Parse implements codec.Codec. The request that it returns holds the whole conversation, with what it referred to.
func (c *Codec) Parse(body []byte, header http.Header) (codec.Request, error) {
	var req codec.Request
	f := codec.ReadBody(body)
	f.Refuse("conversation", "it would stay with one provider: use previous_response_id")
	f.Take("model", &req.Model)
	f.Take("stream", &req.Stream)
	f.Rest.Take("stream_options")
	serving := readServing(f)
	req.Tools = readTools(f)
	forms := formsOf(req.Tools)
	readOptions(f, &req.Options, forms)
	req.Options.Betas = codec.Betas(llm.OpenAIResponses, header, wire.OpenAIBetaHeader)

	var system []llm.Block
	if instructions := f.Peek("instructions"); instructions != "" {
		f.Rest.Take("instructions")
		system = append(system, llm.Text(instructions))
	}
	req.Messages = readInput(f, forms, c.Store)
	var opening []llm.Block
	if serving.Previous == "" {
		opening, req.Messages = liftSystem(req.Messages)
	} else {
		opening, req.Messages = c.continued(f, serving.Previous, req.Messages)
	}
	req.SetSystem(append(system, opening...))
	if f.Err == nil && len(req.Messages) == 0 {
		f.Check("input", errMissing)
	}
	req, err := f.Finish(req, llm.OpenAIResponses, nil)
	serving.Apply(&req.Options)
	return req, err
}

func readServing(f *codec.Fields) (s Serving) {
	store := true
	f.Take("store", &store)
	f.Take("background", &s.Background)
	f.Take("previous_response_id", &s.Previous)
	s.Unstored = !store
	return s
}

// continued puts an earlier response's conversation before the messages. Its system messages carry over, and its instructions do not.
func (c *Codec) continued(f *codec.Fields, previous string, messages []llm.Message) (system []llm.Block, all []llm.Message) {
	if c.Store == nil {
		f.Check("previous_response_id", errNoStore)
	}
	if f.Err != nil {
		return nil, nil
	}
	earlier, err := c.Store.Conversation(previous)
	f.Check("previous_response_id", err)
	if first := slices.IndexFunc(earlier.SystemBlocks, beginsMessage); first >= 0 {
		system = earlier.SystemBlocks[first:]
	}
	return system, slices.Concat(earlier.Messages, messages)
}

var errNoStore = errors.New("no responses are stored here")

func beginsMessage(b llm.Block) bool {
	_, _, begins := codec.BegunMessage(llm.OpenAIResponses, b.Native)
	return begins
}

// liftSystem makes the opening system messages part of the system prompt, which is where other dialects want them.
func liftSystem(messages []llm.Message) (system []llm.Block, rest []llm.Message) {
	for len(messages) > 0 && messages[0].Role == llm.RoleSystem && messages[0].Content[0].Type == llm.BlockText {
		m := &messages[0]
		if len(messages) == 1 { // OpenAI answers bare instructions; other providers need a turn to answer
			m.Role = llm.RoleUser
			break
		}
		m.Content[0].Native = codec.BeginMessage(llm.OpenAIResponses, m.Content[0].Native, m.Native)
		system, messages = append(system, m.Content...), messages[1:]
	}
	return system, messages
}

// readOptions takes the options that have a neutral form. A value that has none stays, as an unknown field does.
func readOptions(f *codec.Fields, o *llm.Options, forms map[string]toolForm) {
	if string(f.Rest.Get("max_output_tokens")) != "0" {
		f.Take("max_output_tokens", &o.MaxTokens)
	}
	f.Take("temperature", &o.Temperature)
	f.Take("top_p", &o.TopP)
	f.Take("parallel_tool_calls", &o.ParallelToolCalls)
	readToolChoice(f, o, forms)
	f.Within("reasoning", func(r *codec.Fields) { r.TakeOneOf("effort", &o.ReasoningEffort, codec.Efforts...) })
	f.Within("text", func(text *codec.Fields) {
		text.Within("format", func(format *codec.Fields) { o.Format = readFormat(format) })
	})
}

func readToolChoice(f *codec.Fields, o *llm.Options, forms map[string]toolForm) {
	written := f.Rest.Get("tool_choice")
	kind, name := rawjson.StringAt(written, "type"), rawjson.StringAt(written, "name")
	switch mode := llm.ToolMode(rawjson.String(written)); {
	case mode == llm.ToolAuto, mode == llm.ToolNone, mode == llm.ToolRequired:
		o.ToolChoice = &llm.ToolChoice{Mode: mode}
	case name != "" && kind == forms[name].toolType() && len(rawjson.Parse(written)) == 2:
		o.ToolChoice = &llm.ToolChoice{Mode: llm.ToolRequired, Name: name}
	default:
		return
	}
	f.Rest.Take("tool_choice")
}

func readFormat(f *codec.Fields) *llm.Format {
	format := &llm.Format{}
	switch kind := f.Peek("type"); {
	case kind == "json_object":
	case kind == "json_schema" && rawjson.Present(f.Rest.Get("schema")):
		f.Take("schema", &format.Schema)
		f.TakeIfSet("name", &format.Name)
		f.TakeIfSet("strict", &format.Strict)
	default:
		return nil
	}
	f.Rest.Take("type")
	return format
}
