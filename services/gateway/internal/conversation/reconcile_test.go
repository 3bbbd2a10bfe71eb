package conversation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

type messages = []llm.Message

func user(text string) llm.Message { return llm.User(llm.Text(text)) }

func reply(content ...llm.Block) llm.Message {
	return llm.Message{Role: llm.RoleAssistant, Content: content}
}

func signed(issuer string, content ...llm.Block) llm.Message {
	m := reply(append([]llm.Block{{Type: llm.BlockReasoning, Text: "hm"}}, content...)...)
	m.Source.ReplayState = &llm.ReplayState{Issuer: issuer}
	return m
}

func call(arguments string) llm.Block {
	return llm.Block{Type: llm.BlockToolCall, ID: "c", Name: "f", Arguments: arguments}
}

func marked(m llm.Message) llm.Message {
	m.Content = slices.Clone(m.Content)
	m.Content[len(m.Content)-1].Cache = llm.Cache5m
	return m
}

// outline gives each message as its issuer, or else its text, with a star for a cache mark.
func outline(list messages) string {
	var words []string
	for _, m := range list {
		word := m.Text()
		if isResult(m) {
			word = "result"
		} else if state := m.Source.ReplayState; state != nil {
			word = state.Issuer
		}
		if lastMark(m) != "" {
			word += "*"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestReconcile(t *testing.T) {
	q, result := user("q"), llm.ToolResult("c", llm.Text("ok"))
	stored := signed("A", llm.Text("one"), llm.Text("two"), call(`{"b": 1.0, "a": "é"}`))
	echoed := reply(llm.Text("onetwo"), call(`{"a":"\u00e9","b":1}`))
	for _, tt := range []struct {
		name          string
		history, sent messages
		want          string
	}{
		{"a new session", nil, messages{q}, "0: q"},
		{"rewritten arguments and merged text", messages{q, stored}, messages{q, echoed, result}, "2: result"},
		{"text joined by lines", messages{q, stored}, messages{q, reply(llm.Text("one\ntwo\n"), echoed.Content[1]), result}, "2: result"},
		{"only the calls kept", messages{q, stored}, messages{q, reply(echoed.Content[1]), result}, "2: result"},
		{"edited text", messages{q, stored}, messages{q, reply(llm.Text("one"), echoed.Content[1]), result}, "1: one result"},
		{"edited arguments", messages{q, stored}, messages{q, reply(llm.Text("onetwo"), call(`{}`)), result}, "1: onetwo result"},
		{"no arguments", messages{q, signed("A", call(""))}, messages{q, reply(call("{ }")), result}, "2: result"},
		{"broken arguments, wrapped", messages{q, signed("A", call("{"))}, messages{q, reply(call(`{"INVALID_JSON":"{"}`)), result}, "2: result"},
		{"a result and a prompt in one message", messages{q, stored, result}, messages{q, echoed, llm.User(result.Content[0], llm.Text("more"))}, "3: more"},
		{"a retry of a failed step", messages{q, stored, result}, messages{q, echoed, result}, "3: "},
		{"a regenerated answer", messages{q, stored}, messages{q}, "1: "},
		{"a trimmed start", messages{user("old"), reply(llm.Text("a")), q, stored}, messages{q, echoed, result}, "0: q A result"},
		{"equal replies, trimmed", messages{user("old"), signed("A", llm.Text("ok")), q, signed("B", llm.Text("ok"))}, messages{q, reply(llm.Text("ok"))}, "0: q B"},
		{"a call that the log closed", messages{q, stored, llm.ToolError("c", events.NoteNoResult), user("stop")}, messages{q, echoed, user("stop"), user("next")}, "4: next"},
		{"a cache mark that has moved on", messages{marked(q), stored}, messages{q, echoed, marked(result)}, "0: q A result*"},
		{"a cache mark on a reply", messages{q, stored}, messages{q, marked(echoed), result}, "1: A* result"},
		{"a cache mark that has left a reply", messages{q, marked(stored)}, messages{q, echoed, result}, "1: A result"},
		{"another role", messages{q}, messages{{Role: llm.RoleSystem, Content: q.Content}}, "0: q"},
	} {
		before := outline(tt.history) + outline(tt.sent)
		keep, rest := Client{}.Reconcile(tt.history, tt.sent)
		if got := fmt.Sprintf("%d: %s", keep, outline(rest)); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
		if outline(tt.history)+outline(tt.sent) != before {
			t.Errorf("%s: the arguments were changed", tt.name)
		}
	}
}

func TestFingerprintNamesOneReplyToOneConversation(t *testing.T) {
	last := func(scope string, sent ...llm.Message) Fingerprint {
		exchanges := OutlineOf(Scope(scope), sent).Exchanges
		return exchanges[len(exchanges)-1].Answered
	}
	want := OutlineOf(Scope("a"), messages{user("q")}).Whole.Then(signed("A", llm.Text("text"), call(`{"a": 1}`)))
	echoed, result := reply(call(`{"a":1}`)), llm.ToolResult("c", llm.Text("ok"))
	if got := last("a", marked(user("q")), echoed, result); got != want {
		t.Errorf("fingerprint = %s, want %s", got, want)
	}
	for name, got := range map[string]Fingerprint{
		"scope":     last("b", user("q"), echoed),
		"prompt":    last("a", user("other"), echoed),
		"arguments": last("a", user("q"), reply(call(`{"a":2}`))),
		"step":      last("a", user("q"), echoed, result, echoed),
	} {
		if got == want {
			t.Errorf("another %s has the same fingerprint", name)
		}
	}
	for _, words := range []int{1, 64, 100, 1000} {
		half := llm.Text(strings.Repeat("word ", words))
		if last("a", reply(half, half)) != last("a", reply(llm.Text(half.Text+"\n\n"+half.Text))) {
			t.Errorf("joining blocks of %d words changed the fingerprint", words)
		}
	}
}

// BenchmarkReconcile is step 1,000 of a tool loop.
func BenchmarkReconcile(b *testing.B) {
	var history, sent messages
	for i := range 1000 {
		asked := call(fmt.Sprintf(`{"step":%d}`, i))
		history = append(history, signed("A", asked), llm.ToolResult("c", llm.Text(strings.Repeat("word ", 200))))
		sent = append(sent, reply(asked), llm.ToolResult("c", llm.Text(strings.Repeat("word ", 200))))
	}
	b.ReportAllocs()
	for b.Loop() {
		if keep, _ := (Client{}).Reconcile(history, sent); keep != len(history) {
			b.Fatalf("kept %d", keep)
		}
	}
}

func TestWhatAClientAddsToAReplyIsKept(t *testing.T) {
	native := func(object llm.RawJSON) llm.Native { return llm.Native{Dialect: llm.OpenAIChat, JSON: object} }
	stored, result := signed("A", call("{}")), llm.ToolResult("c", llm.Text("ok"))
	echoed := reply(call("{}"))
	echoed.Native = native(`{"annotations":[],"content":""}`)
	if keep, _ := (Client{}).Reconcile(messages{user("q"), stored}, messages{user("q"), echoed, result}); keep != 2 {
		t.Errorf("empty members made the reply new: kept %d", keep)
	}
	echoed.Native, echoed.Content[0].Native = native(`{"name":"n"}`), native(`{"index":1}`)
	keep, rest := Client{}.Reconcile(messages{user("q"), stored}, messages{user("q"), echoed, result})
	if keep != 1 || outline(rest) != "A result" || rest[0].Native != echoed.Native || rest[0].Content[1].Native != echoed.Content[0].Native {
		t.Errorf("kept %d, and then %+v", keep, rest)
	}
}

func TestAClientThatCarriesStateIsNotGivenBackWhatItDropped(t *testing.T) {
	history, sent := messages{user("q"), signed("anthropic:1", llm.Text("a"))}, messages{user("q"), reply(llm.Text("a")), user("more")}
	for client, want := range map[Client]string{{}: "2: more", {Carries: llm.Anthropic}: "1: a more"} {
		keep, rest := client.Reconcile(history, sent)
		if got := fmt.Sprintf("%d: %s", keep, outline(rest)); got != want {
			t.Errorf("%+v: got %q, want %q", client, got, want)
		}
	}
}

// BenchmarkExtend is turn 100 of a conversation of 500 kB: it is fingerprinted, found, and then checked as it is stored.
func BenchmarkExtend(b *testing.B) {
	var history, sent messages
	for range 100 {
		history = append(history, user(strings.Repeat("word ", 500)), reply(llm.Text(strings.Repeat("text ", 500))))
		sent = append(sent, user(strings.Repeat("word ", 500)), reply(llm.Text(strings.Repeat("text ", 500))))
	}
	b.ReportAllocs()
	for b.Loop() {
		OutlineOf(Scope(), sent)
		for range 2 {
			if x := (Client{}).Extend(history, sent); x.Repeated != len(history) || x.Revisions != nil {
				b.Fatalf("%d repeated, %d revised", x.Repeated, len(x.Revisions))
			}
		}
	}
}
