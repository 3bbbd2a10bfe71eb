package openaichat

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type event struct {
	Object  string          `json:"object"`
	Choices []choice        `json:"choices"`
	Usage   *usage          `json:"usage"`
	Error   json.RawMessage `json:"error"`
	Groq    *struct {
		Usage *usage          `json:"usage"`
		Error json.RawMessage `json:"error"`
	} `json:"x_groq"`
}

type choice struct {
	Index        int             `json:"index"`
	Delta        delta           `json:"delta"`
	FinishReason string          `json:"finish_reason"`
	NativeReason string          `json:"native_finish_reason"`
	Usage        *usage          `json:"usage"`
	Error        json.RawMessage `json:"error"`
}

type delta struct {
	Content          content           `json:"content"`
	Refusal          wire.Text         `json:"refusal"`
	ToolCalls        []callDelta       `json:"tool_calls"`
	FunctionCall     *functionDelta    `json:"function_call"`
	ReasoningContent *wire.Text        `json:"reasoning_content"`
	Reasoning        wire.Text         `json:"reasoning"`
	ReasoningText    wire.Text         `json:"reasoning_text"`
	ReasoningOpaque  string            `json:"reasoning_opaque"`
	ReasoningDetails []json.RawMessage `json:"reasoning_details"`
	Images           []json.RawMessage `json:"images"`
	ExtraContent     json.RawMessage   `json:"extra_content"`
}

// content is a string, or from Mistral a list of parts.
type content struct {
	text  wire.Text
	parts []contentPart
}

type contentPart struct {
	Text     wire.Text `json:"text"`
	Thinking content   `json:"thinking"`
}

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return c.text.UnmarshalJSON(data)
	}
	return json.Unmarshal(data, &c.parts)
}

type decoder struct {
	reply     *wire.Reply
	leftovers leftovers
	calls     calls
	reasoning reasoning

	// The current event is decoded here, which spares two allocations a token.
	event    event
	first    [1]choice
	template template

	alternatives map[int]alternative
}

func newDecoder(reply *wire.Reply) wire.Decoder {
	d := newChoiceDecoder(reply, 0)
	d.alternatives = map[int]alternative{}
	return d
}

func newChoiceDecoder(reply *wire.Reply, index int) *decoder {
	return &decoder{
		reply: reply, calls: calls{reply: reply}, reasoning: reasoning{reply: reply},
		leftovers: leftovers{reply: reply, index: strconv.Itoa(index), logprobs: logprobs{reply: reply, joiner: reply.NewJoiner()}},
	}
}

func (d *decoder) Event(data []byte) error {
	e := &d.event
	if d.template.fill(data) {
		return d.readChoice(&e.Choices[0])
	}
	d.template.forget()
	data = bytes.Clone(data)
	clear(d.first[:])
	*e = event{Choices: d.first[:0]}
	if err := wire.Decode(data, e); err != nil {
		return err
	}
	d.leftovers.read(data)
	failed := rawjson.Present(e.Error) || e.Object == "error"
	if e.Groq != nil {
		e.Usage = cmp.Or(e.Usage, e.Groq.Usage)
		failed = failed || rawjson.Present(e.Groq.Error)
	}
	for i := range e.Choices {
		c := &e.Choices[i]
		e.Usage = cmp.Or(e.Usage, c.Usage)
		failed = failed || rawjson.Present(c.Error)
		var err error
		if c.Index == 0 {
			err = d.readChoice(c)
		} else {
			err = d.readAlternative(c, data)
		}
		if err != nil {
			return err
		}
	}
	d.leftovers.pass()
	if e.Usage != nil {
		d.reply.SetUsage(e.Usage.counts(), d.leftovers.usage)
	}
	if failed {
		return wire.ErrReported
	}
	// Another event like this one would hold nothing but its delta.
	if len(e.Choices) == 1 && e.Choices[0].Index == 0 && e.Choices[0].FinishReason == "" && e.Usage == nil && !d.leftovers.addsUp {
		d.template.learn(data, &e.Choices[0].Delta)
	}
	return nil
}

func (d *decoder) readChoice(c *choice) error {
	if err := d.reasoning.read(&c.Delta); err != nil {
		return err
	}
	for _, p := range c.Delta.Content.parts {
		d.reasoning.write(fieldThinkingPart, p.Thinking.text)
		for _, thought := range p.Thinking.parts {
			d.reasoning.write(fieldThinkingPart, thought.Text)
		}
		d.reply.Write(llm.BlockText, p.Text)
	}
	d.reply.Write(llm.BlockText, c.Delta.Content.text)
	if c.Delta.Refusal != "" {
		d.reply.Flowing(llm.BlockText, true).Append(c.Delta.Refusal)
	}
	for _, image := range c.Delta.Images { // OpenRouter's, each in the form of a part
		if rawjson.Is(image, '{') {
			d.reply.Add(image)
		}
	}
	for i := range c.Delta.ToolCalls {
		fragment := &c.Delta.ToolCalls[i]
		if custom := fragment.Custom; custom != nil {
			fragment.Function = functionDelta{custom.Name, custom.Input}
		}
		if fragment.Function.Name != "" {
			fragment.native = d.leftovers.ofCall(i)
		}
		d.calls.read(fragment)
	}
	if legacy := c.Delta.FunctionCall; legacy != nil && len(c.Delta.ToolCalls) == 0 {
		d.calls.read(&callDelta{Function: *legacy})
	}
	if c.FinishReason != "" && c.FinishReason != "null" {
		// OpenRouter says tool_calls of a call that its provider says was cut off.
		d.reply.Stop(c.FinishReason, "")
		d.reply.StopUpstream(c.NativeReason)
	}
	return nil
}

func (d *decoder) Flush() {
	d.reasoning.flush()
	d.leftovers.flush()
	d.flushAlternatives()
}

func (d *decoder) Describe() []byte { return d.leftovers.describe() }

type usage struct {
	Prompt        wire.Count `json:"prompt_tokens"`
	Completion    wire.Count `json:"completion_tokens"`
	Total         wire.Count `json:"total_tokens"`
	PromptDetails struct {
		Cached        wire.Count `json:"cached_tokens"`
		CacheWrite    wire.Count `json:"cache_write_tokens"`
		CacheCreation wire.Count `json:"cache_creation_input_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning wire.Count `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
	Reasoning     wire.Count `json:"reasoning_tokens"`
	Cached        wire.Count `json:"cached_tokens"`
	NumCached     wire.Count `json:"num_cached_tokens"`
	CacheHit      wire.Count `json:"prompt_cache_hit_tokens"`
	CacheRead     wire.Count `json:"cache_read_input_tokens"`
	CacheCreation wire.Count `json:"cache_creation_input_tokens"`
}

func (u *usage) counts() llm.Usage {
	return wire.OpenAIUsage{
		Input: u.Prompt, Output: u.Completion, Total: u.Total,
		CacheRead:  cmp.Or(u.PromptDetails.Cached, u.CacheHit, u.CacheRead, u.Cached, u.NumCached),
		CacheWrite: cmp.Or(u.PromptDetails.CacheWrite, u.PromptDetails.CacheCreation, u.CacheCreation),
		Reasoning:  cmp.Or(u.CompletionDetails.Reasoning, u.Reasoning),
	}.Disjoint()
}
