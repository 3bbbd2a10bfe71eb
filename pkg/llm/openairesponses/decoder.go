package openairesponses

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type event struct {
	Type      string          `json:"type"`
	Index     int             `json:"output_index"`
	Part      int             `json:"content_index"`
	Summary   int             `json:"summary_index"`
	ItemID    string          `json:"item_id"`
	Text      piece           `json:"delta"`
	Arguments wire.Text       `json:"arguments"`
	Item      json.RawMessage `json:"item"`
	Response  *response       `json:"response"`
	Error     json.RawMessage `json:"error"`
}

type response struct {
	ID         wire.Text         `json:"id"`
	Model      wire.Text         `json:"model"`
	Status     string            `json:"status"`
	Output     []json.RawMessage `json:"output"`
	Incomplete struct {
		Reason string `json:"reason"`
	} `json:"incomplete_details"`
	Usage *struct {
		Input        wire.Count `json:"input_tokens"`
		Output       wire.Count `json:"output_tokens"`
		Total        wire.Count `json:"total_tokens"`
		InputDetails struct {
			Cached     wire.Count `json:"cached_tokens"`
			CacheWrite wire.Count `json:"cache_write_tokens"`
		} `json:"input_tokens_details"`
		OutputDetails struct {
			Reasoning wire.Count `json:"reasoning_tokens"`
		} `json:"output_tokens_details"`
	} `json:"usage"`
}

const noIndex = -1

type decoder struct {
	reply   *wire.Reply
	items   []*item
	byIndex map[int]*item
	byID    map[string]*item
	latest  map[string]*item // by type

	// A reply's llm.Response.Native is its latest event about the whole response, less what is stored elsewhere.
	described []byte
}

func newDecoder(reply *wire.Reply) wire.Decoder {
	return &decoder{reply: reply, byIndex: map[int]*item{}, byID: map[string]*item{}, latest: map[string]*item{}}
}

func (d *decoder) Event(data []byte) error {
	data = bytes.Clone(data)
	e := event{Index: noIndex}
	if err := wire.Decode(data, &e); err != nil {
		return err
	}
	if e.Type == "error" || e.Type == "response.error" || rawjson.Present(e.Error) {
		return wire.ErrReported
	}
	if e.Response != nil && len(d.items) == 0 {
		d.identify(e.Response, data)
	}
	switch e.Type {
	case "response.created":
		if len(d.items) > 0 {
			return wire.ErrRestarted
		}
	case "response.output_text.delta":
		return d.extend(messageItem, partKey{outputText, e.Part}, &e, data)
	case "response.refusal.delta":
		return d.extend(messageItem, partKey{refusalPart, e.Part}, &e, data)
	case "response.reasoning_summary_text.delta":
		return d.extend(reasoningItem, partKey{summaryText, e.Summary}, &e, data)
	case "response.reasoning_text.delta", "response.reasoning.delta":
		return d.extend(reasoningItem, partKey{reasoningText, e.Part}, &e, data)
	case "response.function_call_arguments.delta":
		return d.extend(functionCall, partKey{}, &e, data)
	case "response.custom_tool_call_input.delta":
		return d.extend(customCall, partKey{}, &e, data)
	case "response.function_call_arguments.done":
		d.find(e.about(functionCall), e.Index).complete(e.Arguments)
	case "response.output_item.added", "response.output_item.done":
		fields, err := parseItem(e.Item)
		if err != nil {
			return err
		}
		if e.Type == "response.output_item.added" {
			d.add(fields, e.Index).announce(fields)
		} else {
			d.findDone(fields, e.Index).finish(fields)
		}
	case "response.completed", "response.incomplete", "response.failed", "response.done":
		return d.end(e.Type, cmp.Or(e.Response, &response{}), data)
	default:
		d.pass(&e, data)
	}
	return nil
}

// restating are the events that only say again what a reply's chunks have, so that a client's copy can be made from those.
var restating = []string{
	"response.queued", "response.in_progress", "response.content_part.added", "response.content_part.done",
	"response.output_text.done", "response.refusal.done", "response.reasoning_text.done", "response.reasoning.done",
	"response.reasoning_part.added", "response.reasoning_part.done", "response.reasoning_summary_part.added",
	"response.reasoning_summary_part.done", "response.reasoning_summary_text.done", "response.custom_tool_call_input.done",
	"", "keepalive", "ping",
}

// pass hands on an event that has no neutral form, with its item if that is open.
func (d *decoder) pass(e *event, data []byte) {
	switch it := cmp.Or(d.byIndex[e.Index], d.byID[e.ItemID]); {
	case slices.Contains(restating, e.Type):
	case it == nil:
		d.reply.Pass(data)
	case !it.done && it.kind != llm.BlockToolCall:
		it.block.Pass(data)
	}
}

func (d *decoder) extend(itemType string, part partKey, e *event, data []byte) error {
	if e.Text.malformed {
		return errors.New("a delta is not a string")
	}
	if it := d.find(e.about(itemType), e.Index); it.kind == llm.BlockNative {
		d.pass(e, data)
	} else {
		it.extend(part, e.Text.text)
	}
	return nil
}

// identify takes what an event says of the whole response. The request has the instructions and tools, which may be long.
func (d *decoder) identify(r *response, data []byte) {
	d.reply.Identify(r.ID, r.Model)
	event := rawjson.Parse(data).Without("type", "sequence_number")
	rest := rawjson.Parse(event.Get("response")).Without("id", "object", "model", "status", "output", "usage", "error", "instructions", "tools")
	event.Set("response", rest.JSON())
	if len(rest) > 0 {
		d.described = event.JSON()
	}
}

// about returns what an event that carries no item says of the one that it adds to.
func (e *event) about(kind string) *itemFields {
	return &itemFields{itemHead: itemHead{Type: kind, ID: e.ItemID}}
}

// piece is a delta. Those of events that we pass over need not be strings.
type piece struct {
	text      wire.Text
	malformed bool
}

func (p *piece) UnmarshalJSON(data []byte) error {
	p.malformed = data[0] != '"' && data[0] != 'n'
	return p.text.UnmarshalJSON(data)
}

func (d *decoder) add(f *itemFields, index int) *item {
	it := newItem(d.reply, f)
	d.items, d.latest[f.Type] = append(d.items, it), it
	if index != noIndex {
		d.byIndex[index] = it
	}
	if f.ID != "" {
		d.byID[f.ID] = it
	}
	return it
}

// find trusts the index first, since Copilot changes an item's id with each
// event. llama.cpp sends no index, and some proxies never announce an item.
func (d *decoder) find(f *itemFields, index int) *item {
	kind := f.Type
	if it := d.byIndex[index]; it != nil && it.itemType == kind {
		return it
	}
	if it := d.byID[f.ID]; it != nil && it.itemType == kind && !it.done {
		return it
	}
	if it := d.latest[kind]; it != nil && index == noIndex && !it.done {
		return it
	}
	return d.add(f, index)
}

// findDone also allows for a server that gives every call the same index.
func (d *decoder) findDone(fields *itemFields, index int) *item {
	it := d.find(fields, index)
	if it.done && it.callID != fields.CallID {
		return d.add(fields, index)
	}
	return it
}

func (d *decoder) end(eventType string, r *response, data []byte) error {
	d.identify(r, data)
	if u := r.Usage; u != nil {
		d.reply.SetUsage(wire.OpenAIUsage{
			Input: u.Input, Output: u.Output, Total: u.Total, Reasoning: u.OutputDetails.Reasoning,
			CacheRead: u.InputDetails.Cached, CacheWrite: u.InputDetails.CacheWrite,
		}.Disjoint(), rawjson.Member(data, "response", "usage"))
	}
	switch {
	case eventType == "response.failed", r.Status == "failed":
		return wire.ErrReported
	case eventType == "response.incomplete", r.Status == "incomplete":
		// Servers that give no reason have only the one.
		d.reply.StopShort(cmp.Or(r.Incomplete.Reason, "max_output_tokens"))
	default:
		d.reply.Stop(r.Status, "")
	}
	d.reply.End()
	return d.readOutput(r.Output)
}

// readOutput takes from the final response what the events left out. Its items
// are paired with theirs by type and order, since neither id nor index need agree.
func (d *decoder) readOutput(output []json.RawMessage) error {
	streamed := map[string][]*item{}
	for _, it := range d.items {
		streamed[it.itemType] = append(streamed[it.itemType], it)
	}
	for _, raw := range output {
		fields, err := parseItem(raw)
		if err != nil {
			return err
		}
		switch same := streamed[fields.Type]; {
		case len(same) > 0:
			same[0].finish(fields)
			streamed[fields.Type] = same[1:]
		// Text that was streamed as one item may be listed as several.
		case same == nil || fields.CallID != "":
			d.add(fields, noIndex).finish(fields)
		}
	}
	return nil
}

func (d *decoder) Describe() []byte { return d.described }

// Flush finishes the items that were announced and never said to be done.
func (d *decoder) Flush() {
	for _, it := range d.items {
		if it.done || it.opening == nil {
			continue
		}
		if it.kind == llm.BlockNative {
			it.block.SetState([]byte(unfinished))
		}
		it.finish(it.opening)
	}
}
