package replayer_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func native(object llm.RawJSON) llm.Native { return llm.Native{Dialect: llm.Anthropic, JSON: object} }

func TestWhatIsNativeCountsInMatching(t *testing.T) {
	t.Parallel()
	request := func(changed string) bus.Request {
		own := func(place string) llm.Native {
			if place == changed {
				return native(`{"type":"new","novel":"CHANGED"}`)
			}
			return native(`{"type":"new","novel":"recorded"}`)
		}
		return bus.Request{
			SystemBlocks: []llm.Block{{Type: llm.BlockText, Text: "S", Native: own("system")}},
			Messages: []llm.Message{{Role: llm.RoleUser, Native: own("message"), Content: []llm.Block{
				{Type: llm.BlockDocument, Text: "D", Native: own("document")}, {Type: llm.BlockNative, Native: own("block")},
			}}},
			Tools: []llm.Tool{{Type: "new", Native: own("tool")}}, Options: llm.Options{Native: own("options")},
		}
	}
	recording := live(t, llm.Anthropic, mock.Say("answer"))
	session := recording.client.NewSession(nil)
	recording.ask(session, request(""))
	s := playing(t, recording.save(session), "")
	for _, place := range []string{"system", "message", "document", "block", "tool", "options"} {
		s.wantMismatch(s.client.NewSession(nil), request(place), "CHANGED")
	}
	if got := s.ask(s.client.NewSession(nil), request("")); got.Text() != "answer" || got.Response == nil {
		t.Errorf("outcome = %+v", got)
	}
}

func TestFormat1RecordingMatchesWhatItCouldHold(t *testing.T) {
	t.Parallel()
	const search = `{"type":"web_search","name":"search"}`
	call := llm.Block{Type: llm.BlockToolCall, ID: "c", Name: "f", Arguments: `{"b": 1, "a": 2}`}
	reply := func(blocks ...llm.Block) llm.Message { return llm.Message{Role: llm.RoleAssistant, Content: blocks} }
	then := bus.Request{
		System: "A\n\nB", Tools: []llm.Tool{{Name: "f"}},
		Messages: []llm.Message{llm.User(llm.Text("hi")), reply(llm.Block{Type: llm.BlockReasoning, Text: "hm"}, call), llm.ToolResult("c")},
		Options:  llm.Options{CacheSystem: llm.Cache5m, Extra: map[llm.Dialect]json.RawMessage{llm.Anthropic: []byte(`{"top_k":1,"tools":[` + search + `]}`)}},
	}
	call.Arguments, call.Native = `{"a":2,"b":1}`, native(`{"caller":{}}`)
	now := bus.Request{
		SystemBlocks: []llm.Block{{Type: llm.BlockText, Text: "A", Cache: llm.Cache5m}, llm.Text("B")},
		Tools:        []llm.Tool{{Type: "web_search", Native: native(search)}, {Name: "f", Native: native(`{"defer_loading":true}`)}},
		Messages:     []llm.Message{llm.User(llm.Text("hi")), reply(llm.Text("")), reply(call), llm.ToolResult("c")},
		Options: llm.Options{
			Native: native(`{"thinking":{}}`), Betas: map[llm.Dialect][]string{llm.Anthropic: {"b"}},
			Extra: map[llm.Dialect]json.RawMessage{llm.Anthropic: []byte(`{"top_k":1,"mcp_servers":[]}`)},
		},
	}
	recording := live(t, llm.Anthropic, mock.Say("old"), mock.Say("new"))
	old := recording.client.NewSession(nil)
	recording.ask(old, then)
	dir := recording.save(old, recording.once("another"))
	path := filepath.Join(dir, old.ID()+".jsonl")
	file, err := os.ReadFile(path)
	recording.Must(err)
	recording.Must(os.WriteFile(path, bytes.Replace(file, []byte(`"version":2`), []byte(`"version":1`), 1), 0o600))

	for _, alone := range []string{path, dir} {
		s := playing(t, alone, "")
		other := now
		other.SystemBlocks = slices.Concat(now.SystemBlocks, []llm.Block{llm.Text("MORE")})
		s.wantMismatch(s.client.NewSession(nil), other, "MORE")
		if got := s.ask(s.client.NewSession(nil), now); got.Text() != "old" {
			t.Errorf("%s: outcome = %+v", alone, got.Failure)
		}
	}
}
