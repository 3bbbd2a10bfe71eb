package llm_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

// entry is one thing that a request's history says, read without the adapters' help.
type entry struct {
	turn           int    // which message it is in
	role           string // system, user or assistant
	kind           string // text, reasoning, call, result or other
	id, name, text string
	private        string // the provider's own state, as JSON
}

// loose is JSON of no fixed shape.
type loose map[string]any

func (l loose) text(key string) string { s, _ := l[key].(string); return s }

func (l loose) object(key string) loose { m, _ := l[key].(map[string]any); return m }

func (l loose) list(key string) []loose {
	items, _ := l[key].([]any)
	var list []loose
	for _, item := range items {
		m, _ := item.(map[string]any)
		list = append(list, m)
	}
	return list
}

// joined reads a field that is a string or a list of parts.
func (l loose) joined(key string) string {
	text := l.text(key)
	for _, p := range l.list(key) {
		text += p.text("text")
	}
	return text
}

func (l loose) json(key string) string {
	if l[key] == nil {
		return ""
	}
	data, _ := json.Marshal(l[key])
	return string(data)
}

func outlineChat(t testing.TB, body string) (entries []entry) {
	for i, m := range parse[loose](t, []byte(body)).list("messages") {
		role := m.text("role")
		if role == "tool" {
			entries = append(entries, entry{turn: i, role: "user", kind: "result", id: m.text("tool_call_id"), text: m.joined("content")})
			continue
		}
		if text := cmp.Or(m.text("reasoning"), m.text("reasoning_content")); text != "" || m["reasoning_details"] != nil {
			entries = append(entries, entry{turn: i, role: role, kind: "reasoning", text: text, private: m.json("reasoning_details")})
		}
		if text := m.joined("content"); text != "" {
			entries = append(entries, entry{turn: i, role: role, kind: "text", text: text})
		}
		for _, c := range m.list("tool_calls") {
			f := c.object("function")
			entries = append(entries, entry{turn: i, role: role, kind: "call", id: c.text("id"), name: f.text("name"), text: f.text("arguments")})
		}
	}
	return entries
}

func outlineResponses(t testing.TB, body string) (entries []entry) {
	for i, item := range parse[loose](t, []byte(body)).list("input") {
		e := entry{turn: i, role: "assistant", kind: "other", id: item.text("call_id")}
		switch item.text("type") {
		case "", "message":
			e.role, e.kind, e.text = strings.Replace(item.text("role"), "developer", "system", 1), "text", item.joined("content")
		case "reasoning":
			e.kind, e.text, e.private = "reasoning", item.joined("summary")+item.joined("content"), item.json("encrypted_content")
		case "function_call", "custom_tool_call":
			if !strings.HasPrefix(e.id, "xs_call") { // which xAI runs itself
				e.kind, e.name, e.text = "call", item.text("name"), item.text("arguments")
			}
		case "function_call_output", "custom_tool_call_output":
			e.role, e.kind, e.text = "user", "result", item.joined("output")
		}
		entries = append(entries, e)
	}
	return entries
}

func outlineAnthropic(t testing.TB, body string) (entries []entry) {
	request := parse[loose](t, []byte(body))
	if system := request.joined("system"); system != "" {
		entries = append(entries, entry{role: "system", kind: "text", text: system})
	}
	for i, m := range request.list("messages") {
		if len(m.list("content")) == 0 {
			t.Errorf("message %d is empty", i)
		}
		for _, b := range m.list("content") {
			e := entry{turn: i, role: m.text("role"), kind: "other"}
			switch b.text("type") {
			case "text":
				if e.kind, e.text = "text", b.text("text"); strings.TrimSpace(e.text) == "" {
					t.Errorf("message %d has blank text", i)
				}
			case "thinking", "redacted_thinking":
				e.kind, e.text, e.private = "reasoning", b.text("thinking"), b.json("signature")+b.json("data")
			case "tool_use":
				if e.kind, e.id, e.name, e.text = "call", b.text("id"), b.text("name"), b.json("input"); b.object("input") == nil {
					t.Errorf("the input of %s is no object", e.id)
				}
			case "tool_result":
				e.kind, e.id, e.text = "result", b.text("tool_use_id"), b.joined("content")
			}
			entries = append(entries, e)
		}
	}
	return entries
}

func outlineGemini(t testing.TB, body string) (entries []entry) {
	request := parse[loose](t, []byte(body))
	if system := request.object("systemInstruction").joined("parts"); system != "" {
		entries = append(entries, entry{role: "system", kind: "text", text: system})
	}
	for i, c := range request.list("contents") {
		for _, p := range c.list("parts") {
			e := entry{turn: i, role: strings.Replace(c.text("role"), "model", "assistant", 1), kind: "other", private: p.json("thoughtSignature")}
			if f := p.object("functionCall"); f != nil {
				e.kind, e.id, e.name, e.text = "call", f.text("id"), f.text("name"), f.json("args")
			} else if f := p.object("functionResponse"); f != nil {
				response := f.object("response")
				e.kind, e.id, e.name, e.text = "result", f.text("id"), f.text("name"), response.text(slices.Sorted(maps.Keys(response))[0])
			} else if p["text"] != nil {
				e.kind, e.text = "text", p.text("text")
			}
			entries = append(entries, e)
		}
	}
	return entries
}

// replyTo returns the stream in which a provider would have said an assistant turn of a recorded request.
func (d dialect) replyTo(turn []loose) string {
	var stream string
	emit := func(event loose) {
		data, _ := json.Marshal(event)
		stream += events(string(data))
	}
	for _, m := range turn {
		switch d.name {
		case llm.OpenAIChat:
			if m["reasoning"] != nil {
				delete(m, "reasoning_content") // the recording client's copy of it
			}
			emit(loose{"choices": []loose{{"delta": m}}})
		case llm.OpenAIResponses:
			emit(loose{"type": "response.output_item.done", "item": m})
		case llm.Anthropic:
			for i, b := range m.list("content") {
				emit(loose{"type": "content_block_start", "index": i, "content_block": b})
			}
		case llm.Gemini:
			emit(loose{"candidates": []loose{{"content": m}}})
		}
	}
	return stream + d.finish()
}
