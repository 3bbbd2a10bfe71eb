package openairesponses

import (
	"cmp"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// tidyMembers are the members of an output item that every server takes back.
var tidyMembers = []string{"type", "id", "phase", "namespace", "caller"}

// byModel reports whether a reply is one that llmbus saw a model write. Any other is its client's own affair.
func byModel(m llm.Message) bool { return m.Source.Kind != "" || m.Source.Model != "" }

// addReply adds the items of an earlier reply.
func (in *input) addReply(m llm.Message) {
	states, end := wire.Recall(m)
	written := in.AsSent && !byModel(m)
	withIDs := written || keepsIDs(m, states, end)
	for i, b := range m.Content {
		in.addAll(states[i].Before)
		switch own := states[i].Own; {
		case b.Type == llm.BlockNative && string(own) == unfinished:
		case b.Type == llm.BlockNative:
			in.add(wholeOf(b))
		case b.Type == llm.BlockReasoning && (own == nil || !written && !resumable(own)):
			in.DropReasoning()
		case b.Type == llm.BlockReasoning && written:
			in.add(own)
		case b.Type == llm.BlockReasoning:
			in.addReasoning(own, i < len(m.Content)-1 || len(end.Before) > 0)
		case b.Type == llm.BlockToolCall:
			in.addCall(b, own, written, withIDs)
		case b.Text != "" || written:
			in.addText(b, own, withIDs)
		}
	}
	in.addAll(end.Before)
}

// addAll adds server tools' items from where format 1 kept them.
func (in *input) addAll(items []json.RawMessage) {
	for _, item := range items {
		in.add(item)
	}
}

// keepsIDs reports whether a reply's messages and calls go back with their ids. OpenAI wants an item that has
// one to come with the items around it, so they do beside a server tool's item, and not once reasoning is left out.
func keepsIDs(m llm.Message, states []wire.State, end wire.State) bool {
	whole := true
	for i, b := range m.Content {
		if b.Type == llm.BlockNative || len(states[i].Before) > 0 {
			return true
		}
		whole = whole && (b.Type != llm.BlockReasoning || resumable(states[i].Own))
	}
	return whole || len(end.Before) > 0
}

// addReasoning keeps the item's id, without which Azure refuses it, unless no item follows: then OpenAI refuses one that has it.
func (in *input) addReasoning(own []byte, followed bool) {
	item := rawjson.Parse(own)
	if rawjson.Present(item.Get("encrypted_content")) && (!followed || !acceptableID(item)) {
		item.Take("id")
	}
	if !in.AsSent {
		item = item.Without("status").WithoutEmpty()
	}
	if !rawjson.Is(item.Get("summary"), '[') {
		item.Set("summary", []byte("[]"))
	}
	in.add(item.JSON())
}

// acceptableID is false of Copilot's ids, which are longer than it takes back.
func acceptableID(item rawjson.Object) bool { return wire.PlainID(nil, rawjson.String(item.Get("id"))) }

// skeletonOf returns what goes back with a message or a call.
func (in *input) skeletonOf(b llm.Block, own []byte, withID bool) rawjson.Object {
	if own == nil && in.AsSent {
		return rawjson.Parse(b.Native.In(llm.OpenAIResponses)) // its client's spelling
	}
	skeleton := rawjson.Parse(own)
	if !in.AsSent {
		skeleton = skeleton.Only(tidyMembers...).WithoutEmpty()
		withID = withID && acceptableID(skeleton)
	}
	if !withID {
		skeleton.Take("id")
	}
	return skeleton
}

func (in *input) addCall(b llm.Block, own []byte, written, withID bool) {
	skeleton, form := in.skeletonOf(b, own, withID), in.forms[b.Name]
	if !written && own == nil && form.namespace != "" {
		skeleton.Set("namespace", rawjson.Quote(form.namespace))
	}
	if !written && rawjson.String(skeleton.Get("type")) != customCall {
		b.Arguments = cmp.Or(b.Arguments, "{}")
	}
	item := joinCall(b, skeleton.JSON(), own != nil, form)
	in.callTypes[b.ID] = rawjson.String(item.Get("type"))
	in.add(item.JSON())
}

func (in *input) addText(b llm.Block, own []byte, withID bool) {
	skeleton := in.skeletonOf(b, own, withID)
	switch {
	case skeleton.Get("content") != nil:
	case skeleton.Get("id") != nil && !in.AsSent:
		skeleton.Set("status", []byte(`"completed"`))
	default: // servers that check a message's parts want its id and status with them
		skeleton.Set("content", []byte(`""`))
	}
	if own == nil && string(skeleton.Get("content")) == "[]" && b.Text != "" {
		skeleton.Set("content", []byte(`[{"type":"`+outputText+`","`+lengthPrefix+`text":0}]`))
	}
	item := joinMessage(b, skeleton.JSON())
	if skeleton.Get("type") != nil && !rawjson.Present(skeleton.Get("type")) {
		item.Take("type")
	}
	in.add(item.JSON())
}
