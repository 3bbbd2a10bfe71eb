package gemini

import (
	"bytes"
	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type event struct {
	ID         string `json:"responseId"`
	Model      string `json:"modelVersion"`
	Candidates []struct {
		Index   int `json:"index"`
		Content struct {
			Parts []json.RawMessage `json:"parts"`
		} `json:"content"`
		FinishReason  string          `json:"finishReason"`
		FinishMessage string          `json:"finishMessage"`
		Grounding     json.RawMessage `json:"groundingMetadata"`
		Citations     json.RawMessage `json:"citationMetadata"`
	} `json:"candidates"`
	PromptFeedback struct {
		BlockReason        string `json:"blockReason"`
		BlockReasonMessage string `json:"blockReasonMessage"`
	} `json:"promptFeedback"`
	Usage usage           `json:"usageMetadata"`
	Error json.RawMessage `json:"error"`
}

type usage struct {
	Prompt     wire.Count `json:"promptTokenCount"`
	ToolPrompt wire.Count `json:"toolUsePromptTokenCount"`
	Cached     wire.Count `json:"cachedContentTokenCount"`
	Candidates wire.Count `json:"candidatesTokenCount"`
	Thoughts   wire.Count `json:"thoughtsTokenCount"`
}

type incomingPart struct {
	Text         *wire.Text `json:"text"`
	Thought      bool       `json:"thought"`
	Signature    string     `json:"thoughtSignature"`
	FunctionCall *callPart  `json:"functionCall"`
}

type callPart struct {
	ID           string          `json:"id"`
	Name         string          `json:"name"`
	Args         json.RawMessage `json:"args"`
	PartialArgs  []partialArg    `json:"partialArgs"`
	WillContinue bool            `json:"willContinue"`
}

type decoder struct {
	reply  *wire.Reply
	signed *wire.Block // the last text or thought to have a signature

	sources rawjson.Object // what the reply cites

	call      *wire.Block // a call whose arguments are still coming, as Vertex may stream them
	arguments *node
	calls     int // how many have begun
}

func newDecoder(reply *wire.Reply) wire.Decoder { return &decoder{reply: reply} }

func (d *decoder) Event(data []byte) error {
	data = bytes.Clone(data)
	var e event
	if err := wire.Decode(data, &e); err != nil {
		return err
	}
	d.reply.Identify(wire.Text(e.ID), wire.Text(e.Model))
	if u := e.Usage; u != (usage{}) {
		var raw []byte
		if len(e.Candidates) == 0 || e.Candidates[0].FinishReason != "" { // the events before these only count along
			raw = rawjson.Member(data, "usageMetadata")
		}
		d.reply.SetUsage(llm.Usage{
			InputTokens: (u.Prompt + u.ToolPrompt - u.Cached).Int(), CacheReadTokens: u.Cached.Int(),
			OutputTokens: (u.Candidates + u.Thoughts).Int(), ReasoningTokens: u.Thoughts.Int(),
		}, raw)
	}
	if rawjson.Present(e.Error) {
		return wire.ErrReported
	}
	if blocked := e.PromptFeedback; blocked.BlockReason != "" {
		d.reply.Refuse(blocked.BlockReason, blocked.BlockReasonMessage)
	}
	for _, c := range e.Candidates {
		if c.Index != 0 {
			continue
		}
		for _, raw := range c.Content.Parts {
			if err := d.readPart(raw); err != nil {
				return err
			}
		}
		d.sources.Set("groundingMetadata", c.Grounding)
		d.sources.Set("citationMetadata", c.Citations)
		if c.FinishReason != "FINISH_REASON_UNSPECIFIED" {
			d.reply.Stop(c.FinishReason, c.FinishMessage)
		}
	}
	return nil
}

func (d *decoder) readPart(raw json.RawMessage) error {
	var p incomingPart
	if err := wire.Decode(raw, &p); err != nil {
		return err
	}
	switch {
	case p.FunctionCall != nil:
		d.reply.Resume()
		return d.readCall(p.FunctionCall, p.Signature)
	case p.Text != nil && *p.Text != "":
		d.readText(&p)
	case p.Text == nil && holdsData(raw):
		d.reply.Resume()
		d.reply.Hide(raw)
	case p.Signature != "":
		// A part must hold something, if only empty text.
		d.reply.Hide(rawjson.Marshal(struct {
			Text string `json:"text"`
			part
		}{part: part{Thought: p.Thought, ThoughtSignature: p.Signature}}))
	}
	return nil
}

func holdsData(raw json.RawMessage) bool {
	return len(rawjson.Parse(raw).Without("thought", "thoughtSignature").WithoutEmpty()) > 0
}

func (d *decoder) readText(p *incomingPart) {
	kind := llm.BlockText
	if p.Thought {
		kind = llm.BlockReasoning
	}
	if p.Signature == "" {
		d.reply.Write(kind, *p.Text)
		return
	}
	if d.signed != nil {
		d.signed.Close() // a part takes one signature
	}
	d.signed = d.reply.Write(kind, *p.Text)
	d.signed.SetState(rawjson.Marshal(p.Signature))
}

func (d *decoder) readCall(c *callPart, signature string) error {
	if c.Name != "" || d.call == nil {
		d.Flush()
		d.calls++
		if d.reply.OneCall && d.calls > 1 { // Gemini signs only the first of its parallel calls, which can go back alone
			return nil
		}
		d.call, d.arguments = d.reply.Open(llm.BlockToolCall), &node{}
	}
	d.call.Identify(c.ID, c.Name)
	if signature != "" {
		d.call.SetState(rawjson.Marshal(signature))
	}
	if rawjson.Present(c.Args) {
		d.call.Append(wire.Text(c.Args))
	}
	for _, arg := range c.PartialArgs {
		d.reply.Spend(len(arg.JSONPath) + len(arg.Bool) + len(arg.Number) + len(arg.String))
		if err := d.arguments.set(arg, d.reply); err != nil {
			return err
		}
	}
	if !c.WillContinue {
		d.Flush()
	}
	return nil
}

func (d *decoder) Describe() []byte { return d.sources.JSONOrNil() }

// Flush ends the call that is under way.
func (d *decoder) Flush() {
	if d.call == nil {
		return
	}
	if d.call.Text() == "" && d.arguments.children != nil {
		d.call.Append(wire.Text(d.arguments.appendJSON(nil)))
	}
	d.call.Close()
	d.call = nil
}
