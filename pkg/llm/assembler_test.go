package llm_test

import (
	"encoding/json"
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

func TestCutOffReplyLosesItsCallsAndTheirState(t *testing.T) {
	raw := func(texts ...string) (list []json.RawMessage) {
		for _, text := range texts {
			list = append(list, json.RawMessage(text))
		}
		return list
	}
	reply := func(kind llm.FinishKind, states ...string) llm.Reply {
		return fold(
			llm.Chunk{Type: llm.ChunkToolCallDelta, Index: 3, Name: "f", ArgumentsDelta: "{"},
			llm.Chunk{Type: llm.ChunkBlockEnd, Index: 3},
			llm.Chunk{Type: llm.ChunkTextDelta, Index: 1, Text: "a"},
			llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: kind}, ReplayState: &llm.ReplayState{Blocks: raw(states...)}},
		).Reply()
	}
	equal(t, "whole", reply(llm.FinishToolCalls).Content, []llm.Block{call("call-3", "f", "{"), llm.Text("a")})
	equal(t, "cut", reply(llm.FinishMaxTokens).Content, []llm.Block{llm.Text("a")})
	equal(t, "state", reply(llm.FinishMaxTokens, "1", "2").ReplayState, &llm.ReplayState{Blocks: raw("2")})
	equal(t, "state that does not line up", reply(llm.FinishStop, "1").ReplayState, nil)

	_, found := fold().Block(0)
	equal(t, "finds a block in nothing", found, false)
}

func TestRequiredFieldsAreWrittenWhenEmpty(t *testing.T) {
	for want, value := range map[string]any{
		`{"type":"text-delta","index":0,"text":""}`:                                                    llm.Chunk{Type: llm.ChunkTextDelta},
		`{"type":"tool-call-delta","index":0,"id":"","argumentsDelta":""}`:                             llm.Chunk{Type: llm.ChunkToolCallDelta},
		`{"type":"block-end","index":0,"block":{"type":"reasoning","text":""}}`:                        llm.Chunk{Type: llm.ChunkBlockEnd, Block: new(thought(""))},
		`{"type":"block-end","index":0,"block":null}`:                                                  llm.Chunk{Type: llm.ChunkBlockEnd},
		`{"type":"tool-call","id":"a","name":"f","arguments":""}`:                                      call("a", "f", ""),
		`{"role":"user","content":[{"type":"tool-result","toolCallId":"a"}]}`:                          llm.ToolResult("a"),
		`{"type":"finish","reason":{"kind":"aborted","failure":{"code":"DEADLINE","message":"late"}}}`: llm.FailedChunk(llm.Failf(llm.CodeDeadline, "late")),
	} {
		got, _ := json.Marshal(value)
		equal(t, "JSON", string(got), want)
	}
}

func TestStripForeignStateLeavesItsArgumentAlone(t *testing.T) {
	from := func(issuer string) llm.Message {
		return llm.Message{Source: llm.Source{ReplayState: &llm.ReplayState{Issuer: issuer}}}
	}
	messages := []llm.Message{from("theirs"), {}, from("ours"), from("")}
	got, stripped := llm.StripForeignState(messages, "ours")
	equal(t, "messages", got, []llm.Message{{}, {}, from("ours"), {}})
	equal(t, "stripped", stripped, 2)
	equal(t, "argument", messages[0], from("theirs"))
}

func TestEveryProviderCodeIsOneThatAnAdapterGives(t *testing.T) {
	given := map[string]bool{string(llm.CodeContentFilter): true} // which no behaviour of the mock shows
	for _, outcome := range outcomes {
		given[outcome] = true
	}
	for _, code := range llm.ProviderCodes() {
		equal(t, string(code), given[string(code)], true)
	}
	equal(t, "as an error", llm.Failf(llm.CodeAuth, "no %s", "key").Error(), "AUTH: no key")
}
