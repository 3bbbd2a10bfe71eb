package anthropic

import (
	"errors"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type toolChoice struct {
	Type            string `json:"type"`
	Name            string `json:"name,omitempty"`
	DisableParallel bool   `json:"disable_parallel_tool_use,omitempty"`
}

type outputConfig struct {
	Effort string          `json:"effort,omitempty"`
	Format json.RawMessage `json:"format,omitempty"`
}

type outputFormat struct {
	Type   string          `json:"type"`
	Schema json.RawMessage `json:"schema"`
}

// spelling is how a client wrote options that the encoder would write otherwise. It is llm.Options.Native.
type spelling struct {
	ToolChoice   json.RawMessage `json:"tool_choice,omitempty"`
	Thinking     json.RawMessage `json:"thinking,omitempty"`
	OutputConfig outputConfig    `json:"output_config,omitzero"`
	OutputFormat json.RawMessage `json:"output_format,omitempty"` // the format's place during its beta
}

var toolModes = map[string]llm.ToolMode{"auto": llm.ToolAuto, "none": llm.ToolNone, "any": llm.ToolRequired, "tool": llm.ToolRequired}

// readOptions takes the options that have a neutral form. A value that has none stays, as an unknown field does.
func readOptions(f *codec.Fields, o *llm.Options) rawjson.Object {
	var s spelling
	if string(f.Rest.Get("max_tokens")) != "0" { // which only fills the cache
		f.Take("max_tokens", &o.MaxTokens)
	}
	f.Take("temperature", &o.Temperature)
	f.Take("top_p", &o.TopP)
	f.TakeIfSet("stop_sequences", &o.Stop)
	s.readToolChoice(f, o)
	s.readThinking(f, o)
	s.readFormat(f, o)
	return rawjson.Parse(rawjson.Marshal(s))
}

func (s *spelling) readToolChoice(f *codec.Fields, o *llm.Options) {
	written := f.Rest.Get("tool_choice")
	mode, known := toolModes[rawjson.StringAt(written, "type")]
	var choice toolChoice
	if !known || !f.Take("tool_choice", &choice) {
		return
	}
	if (choice.Type == "tool") != (choice.Name != "") {
		f.Check("tool_choice", errors.New("the type tool, and no other, has a name"))
	}
	o.ToolChoice = &llm.ToolChoice{Mode: mode, Name: choice.Name}
	if choice.DisableParallel {
		o.ParallelToolCalls = new(false)
	}
	if !rawjson.Equal(written, encodeToolChoice(*o)) {
		s.ToolChoice = written
	}
}

func (s *spelling) readThinking(f *codec.Fields, o *llm.Options) {
	written := f.Rest.Get("thinking")
	switch asked := wire.Read[thinking](written); {
	case asked.Type == "enabled" && asked.BudgetTokens > 0:
		o.ReasoningBudget = asked.BudgetTokens
	case asked.Type == "adaptive":
		o.ReasoningEffort = "high" // Anthropic's default
		f.Within("output_config", func(config *codec.Fields) {
			if config.TakeOneOf("effort", &o.ReasoningEffort, "low", "medium", "high", "xhigh", "max") {
				s.OutputConfig.Effort = o.ReasoningEffort
			}
		})
	default:
		return // "disabled" too: as an effort of "none", models that never reason would refuse it
	}
	s.Thinking = f.Rest.Take("thinking")
}

func (s *spelling) readFormat(f *codec.Fields, o *llm.Options) {
	read := func(f *codec.Fields, name string) (written []byte) {
		written = f.Rest.Get(name)
		var format outputFormat
		kind := rawjson.StringAt(written, "type")
		if o.Format != nil || kind != "" && kind != "json_schema" || !f.Take(name, &format) {
			return nil
		}
		o.Format = &llm.Format{Schema: format.Schema}
		return written
	}
	f.Within("output_config", func(config *codec.Fields) {
		if written := read(config, "format"); written != nil && !rawjson.Equal(written, encodeFormat(o.Format)) {
			s.OutputConfig.Format = written
		}
	})
	s.OutputFormat = read(f, "output_format")
}

// spellingOf returns a client's spelling of options, and the options that it stands for.
func spellingOf(o llm.Options) (spelling, llm.Options) {
	written := o.Native.In(llm.Anthropic)
	var meant llm.Options
	readOptions(codec.ReadFields(written), &meant)
	return wire.Read[spelling](written), meant
}

func (r *request) setOptions(t *wire.Translation, inUnsignedTurn bool) {
	o := t.Options
	written, meant := spellingOf(o)
	r.Temperature, r.TopP, r.StopSequences = o.Temperature, o.TopP, o.Stop
	if t.TakesToolChoice() {
		r.ToolChoice = encodeToolChoice(o)
	}
	if written.ToolChoice != nil && rawjson.Equal(r.ToolChoice, encodeToolChoice(meant)) {
		r.ToolChoice = written.ToolChoice
	}
	switch {
	case o.Format == nil:
	case meant.Format != nil && rawjson.Equal(encodeFormat(o.Format), encodeFormat(meant.Format)):
		r.OutputConfig.Format, r.OutputFormat = written.OutputConfig.Format, written.OutputFormat
	default:
		r.OutputConfig.Format = encodeFormat(o.Format)
	}
	r.setMaxTokens(t)
	switch {
	case inUnsignedTurn && needsBudget(t, meant):
		t.Change("options.reasoningBudget", llm.Dropped, "Anthropic will not think on a budget in a tool loop that it did not open with thinking")
	case written.Thinking != nil && o.ReasoningEffort == meant.ReasoningEffort && o.ReasoningBudget == meant.ReasoningBudget:
		r.Thinking, r.OutputConfig.Effort = written.Thinking, written.OutputConfig.Effort
	default:
		r.setThinking(t, written.Thinking)
	}
}

func encodeFormat(f *llm.Format) json.RawMessage {
	return rawjson.Marshal(outputFormat{"json_schema", f.Schema})
}

func encodeToolChoice(o llm.Options) json.RawMessage {
	serial := wire.ForbidsParallelCalls(o)
	switch choice := o.ToolChoice; {
	case choice == nil && !serial:
		return nil
	case choice == nil, choice.Mode == llm.ToolAuto:
		return rawjson.Marshal(toolChoice{Type: "auto", DisableParallel: serial})
	case choice.Mode == llm.ToolNone:
		return rawjson.Marshal(toolChoice{Type: "none"})
	case choice.Name == "":
		return rawjson.Marshal(toolChoice{Type: "any", DisableParallel: serial})
	default:
		return rawjson.Marshal(toolChoice{Type: "tool", Name: choice.Name, DisableParallel: serial})
	}
}
