package openairesponses

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

// ReferableItems returns an answer's items, each with its issuer, for a Store to put in the place of a reference.
// They are under the ids that llmbus gives them, whether or not the client saw those.
func (c *Codec) ReferableItems(h codec.Head, a codec.Answer) map[string][]byte {
	items := map[string][]byte{}
	for i, raw := range c.output(h, a) {
		item := rawjson.Parse(raw)
		if a.State != nil && codec.IssuedIn(a.State.Issuer, llm.OpenAIResponses) {
			item.Set(issuerMember, rawjson.Quote(a.State.Issuer))
		}
		items[c.ownID(raw, i)] = item.JSON()
	}
	return items
}

func (c *Codec) ownID(item []byte, index int) string {
	return c.id.item(rawjson.StringAt(item, "type"), strconv.Itoa(index))
}

// ProviderIDs maps each id from a provider that the client may have seen on an answer's item to llmbus's id for that item.
// Copilot and OpenRouter give one item several.
func (c *Codec) ProviderIDs(h codec.Head, a codec.Answer) map[string]string {
	for i, item := range c.output(h, a) {
		c.sawID(item, i)
	}
	return c.providerIDs
}

func (c *Codec) sawID(item []byte, index int) {
	if id, own := rawjson.StringAt(item, "id"), c.ownID(item, index); id != "" && id != own {
		c.providerIDs[id] = own
	}
}

// InputItems returns the conversation of the codec's request as a list of items, each with a type, an id and its content in parts.
// Reasoning that another dialect wrote is left out.
func (c *Codec) InputItems(req llm.Request) []json.RawMessage {
	req.Messages = slices.Clone(req.Messages)
	for i, m := range req.Messages {
		if state := m.Source.ReplayState; state != nil && !strings.HasPrefix(state.Issuer, string(llm.OpenAIResponses)) {
			stripped, _ := llm.StripForeignState(req.Messages[i:i+1], "")
			req.Messages[i] = stripped[0]
		}
	}
	_, items := encodeInput(&wire.Translation{Request: req, Dialect: llm.OpenAIResponses, AsSent: true}, "system")
	listed := map[string]bool{"": true}
	for i, raw := range items {
		item := rawjson.Parse(raw)
		itemType := cmp.Or(rawjson.StringAt(raw, "type"), messageItem)
		item.Set("type", rawjson.Quote(itemType))
		if id := rawjson.StringAt(raw, "id"); listed[id] { // a page begins after an id, so none may repeat
			item.Set("id", rawjson.Quote(c.id.item(itemType, "i"+strconv.Itoa(i))))
		} else {
			listed[id] = true
		}
		if text := item.Get("content"); itemType == messageItem && rawjson.Is(text, '"') {
			partType := "input_text"
			if rawjson.StringAt(raw, "role") == "assistant" {
				partType = outputText
			}
			item.Set("content", rawjson.Array(newPart(partType, rawjson.String(text))))
		}
		items[i] = item.JSON()
	}
	return items
}
