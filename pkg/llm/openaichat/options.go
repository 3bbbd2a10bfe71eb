package openaichat

import (
	"cmp"
	"errors"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// spelled are the options that a client may write in more than one way. Its own way is llm.Options.Native.
type spelled struct {
	MaxTokens           int             `json:"max_tokens,omitempty"`
	MaxCompletionTokens int             `json:"max_completion_tokens,omitempty"`
	Stop                json.RawMessage `json:"stop,omitempty"`
	ToolChoice          json.RawMessage `json:"tool_choice,omitempty"`
	ResponseFormat      json.RawMessage `json:"response_format,omitempty"`
}

type responseFormat struct {
	Type       string      `json:"type"`
	JSONSchema *llm.Format `json:"json_schema,omitempty"`
}

// readOptions takes the options that have a neutral form. A value that has none stays, as an unknown field does.
func readOptions(f *codec.Fields, o *llm.Options) rawjson.Object {
	var s spelled
	f.Take("temperature", &o.Temperature)
	f.Take("top_p", &o.TopP)
	f.Take("parallel_tool_calls", &o.ParallelToolCalls)
	f.TakeOneOf("reasoning_effort", &o.ReasoningEffort, codec.Efforts...)
	takeLimit(f, "max_tokens", &s.MaxTokens)
	takeLimit(f, "max_completion_tokens", &s.MaxCompletionTokens)
	o.MaxTokens = cmp.Or(s.MaxCompletionTokens, s.MaxTokens)
	if s.MaxCompletionTokens == 0 {
		s.MaxTokens = 0
	}
	if stop := f.Peek("stop"); stop != "" {
		o.Stop, s.Stop = []string{stop}, f.Rest.Take("stop")
	}
	f.TakeIfSet("stop", &o.Stop)
	if written := readToolChoice(f, o); !rawjson.Equal(written, encodeToolChoice(*o)) {
		s.ToolChoice = written
	}
	if written := readFormat(f, o); !rawjson.Equal(written, encodeFormat(o.Format)) {
		s.ResponseFormat = written
	}
	return rawjson.Parse(rawjson.Marshal(s))
}

// takeLimit takes a limit on tokens. In llm.Options, 0 would mean none.
func takeLimit(f *codec.Fields, name string, into *int) {
	if string(f.Rest.Get(name)) == "-1" { // no limit, to LM Studio and llama.cpp
		return
	}
	if f.Take(name, into) && *into < 1 {
		f.Check(name, errors.New("want at least 1"))
	}
}

func readToolChoice(f *codec.Fields, o *llm.Options) (written []byte) {
	written = f.Rest.Get("tool_choice")
	mode := llm.ToolMode(rawjson.String(written))
	name := rawjson.StringAt(written, "function", "name")
	switch {
	case mode == llm.ToolAuto, mode == llm.ToolNone, mode == llm.ToolRequired:
		o.ToolChoice = &llm.ToolChoice{Mode: mode}
	case name != "", mode == "any": // Mistral's word
		o.ToolChoice = &llm.ToolChoice{Mode: llm.ToolRequired, Name: name}
	default:
		return nil
	}
	return f.Rest.Take("tool_choice")
}

func readFormat(f *codec.Fields, o *llm.Options) (written []byte) {
	written = f.Rest.Get("response_format")
	var format responseFormat
	switch rawjson.StringAt(written, "type") {
	case "text":
		f.Rest.Take("response_format")
	case "json_object", "json_schema":
		f.Take("response_format", &format)
		o.Format = cmp.Or(format.JSONSchema, &llm.Format{})
		if string(o.Format.Schema) == "null" {
			o.Format.Schema = nil
		}
	default:
		return nil
	}
	return written
}

// spell writes each option as the client did, for as long as that still means the same.
func (v vendor) spell() spelled {
	o := v.Options
	s := spelled{MaxTokens: o.MaxTokens, ResponseFormat: encodeFormat(o.Format)}
	if len(o.Stop) > 0 {
		s.Stop = rawjson.Marshal(o.Stop)
	}
	if v.TakesToolChoice() {
		s.ToolChoice = encodeToolChoice(o)
	}
	if own := o.Native.In(llm.OpenAIChat); rawjson.Present(own) {
		written := wire.Read[spelled](own)
		var meant llm.Options
		readOptions(codec.ReadFields(own), &meant)
		if written.MaxCompletionTokens > 0 {
			s.MaxTokens, s.MaxCompletionTokens = min(written.MaxTokens, o.MaxTokens), o.MaxTokens
		}
		if written.Stop != nil && slices.Equal(o.Stop, meant.Stop) {
			s.Stop = written.Stop
		}
		if written.ToolChoice != nil && rawjson.Equal(s.ToolChoice, encodeToolChoice(meant)) {
			s.ToolChoice = written.ToolChoice
		}
		if written.ResponseFormat != nil && rawjson.Equal(s.ResponseFormat, encodeFormat(meant.Format)) {
			s.ResponseFormat = written.ResponseFormat
		}
	}
	if v.completionTokens && s.MaxTokens > 0 {
		s.MaxTokens, s.MaxCompletionTokens = 0, o.MaxTokens
		if v.AsSent {
			v.Change("max_tokens", llm.Replaced, "the model takes max_completion_tokens")
		}
	}
	return s
}

func encodeToolChoice(o llm.Options) json.RawMessage {
	if o.ToolChoice == nil {
		return nil
	}
	return rawjson.Marshal(wire.ToolChoice(o, func(name string) any { return tool{"function", function{Name: name}} }))
}

func encodeFormat(f *llm.Format) json.RawMessage {
	switch {
	case f == nil:
		return nil
	case !rawjson.Present(f.Schema):
		return rawjson.Marshal(responseFormat{Type: "json_object"})
	default:
		return rawjson.Marshal(responseFormat{"json_schema", &llm.Format{Name: cmp.Or(f.Name, "response"), Schema: f.Schema, Strict: f.Strict}})
	}
}
