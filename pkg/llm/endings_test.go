package llm_test

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
)

// stopWith returns the events that end a reply with a reason.
func (d dialect) stopWith(reason string) string {
	return strings.NewReplacer("end_turn", reason, `"stop"`, quote(reason), "STOP", reason, `"completed"`, quote(reason)).Replace(d.finish())
}

func (r result) outcome() string {
	if r.Finish.Failure != nil {
		return string(r.Finish.Failure.Code)
	}
	return string(r.Finish.Kind)
}

func TestOnlyAReasonKnownToBeGoodIsSuccess(t *testing.T) {
	for d, reasons := range map[*dialect]map[string]string{
		&claude: {
			"tool-calls": "end_turn stop_sequence tool_use", "paused": "pause_turn compaction",
			"max-tokens": "max_tokens model_context_window_exceeded", "CONTENT_FILTER": "refusal",
			"SERVER": "schema_enforcement_failed", "TIMEOUT": "server_timeout", "MALFORMED_RESPONSE": "new_reason",
		},
		&chat: {
			"tool-calls": "stop tool_calls function_call eos eos_token stop_sequence end_turn", "max-tokens": "length model_length",
			"CONTENT_FILTER": "content_filter sensitive", "SERVER": "error abort repetition", "MALFORMED_RESPONSE": "new_reason",
		},
		&responses: {"tool-calls": "completed", "SERVER": "cancelled", "MALFORMED_RESPONSE": "queued in_progress new_reason"},
		&google: {
			"tool-calls": "STOP", "max-tokens": "MAX_TOKENS CONTINUATION", "SERVER": "OTHER IMAGE_OTHER NO_IMAGE",
			"CONTENT_FILTER":     "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY ESCALATION PUP_LIMITED_DISABLED MODEL_ARMOR",
			"MALFORMED_RESPONSE": "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MALFORMED_RESPONSE NEW_REASON",
		},
	} {
		for want, list := range reasons {
			for reason := range strings.FieldsSeq(list) {
				equal(t, fmt.Sprint(d.name, " ", reason), d.read(t, d.callWith("{}")+d.stopWith(reason)).outcome(), want)
			}
		}
	}
}

func TestProxysUpstreamReasonCountsOnlyIfKnown(t *testing.T) {
	for upstream, want := range map[string]string{"new_reason": "stop", "pause_turn": "paused", "schema_enforcement_failed": "SERVER"} {
		got := chat.read(t, chat.say("a")+events(`{"choices":[{"finish_reason":"stop","native_finish_reason":"`+upstream+`"}]}`))
		equal(t, upstream, got.outcome(), want)
	}
}

func TestPauseNeedsNoText(t *testing.T) {
	equal(t, "outcome", claude.read(t, claude.stopWith("pause_turn")).outcome(), "paused")
}

func TestRuleOfSuccess(t *testing.T) {
	refused := llm.Failf(llm.CodeAuth, "no")
	for _, c := range []struct {
		finish  *llm.Finish
		content []llm.Block
		want    llm.Code
	}{
		{nil, []llm.Block{llm.Text("a")}, llm.CodeTransport},
		{&llm.Finish{Kind: llm.FinishStop, Failure: refused}, []llm.Block{llm.Text("a")}, llm.CodeAuth},
		{&llm.Finish{Kind: "new"}, []llm.Block{llm.Text("a")}, llm.CodeMalformed},
		{&llm.Finish{Kind: llm.FinishStop}, []llm.Block{llm.Text(""), thought("")}, llm.CodeEmptyResponse},
		{&llm.Finish{Kind: llm.FinishToolCalls}, []llm.Block{call("a", "f", "")}, ""},
		{&llm.Finish{Kind: llm.FinishMaxTokens}, nil, ""},
		{&llm.Finish{Kind: llm.FinishPaused}, nil, ""},
	} {
		var got llm.Code
		if failure := (llm.Reply{Finish: c.finish, Content: c.content}).Failure(); failure != nil {
			got = failure.Code
		}
		equal(t, fmt.Sprint(c.finish, c.content), got, c.want)
	}
}

func TestReplyLimitCountsWhatIsStored(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const lineOverhead = len(`{"type":"assistant/chunk","seq":100000,"time":1798880000000,"data":{"turn":1,"step":1,"attempt":1,"chunk":}}`)
	for _, token := range []string{"ab", strings.Repeat("\x01\n", 1000)} {
		p := claude.inMemory(t, llm.Endpoint{BaseURL: nowhere}, func() io.Reader { return &endless{text: claude.say(token)} })
		var last llm.Chunk
		var line []byte
		stored := 0
		for last = range p.Stream(t.Context(), hello) {
			line, _ = last.AppendJSON(line[:0])
			stored += lineOverhead + len(line)
			if stored > llm.MaxReplyBytes+1<<20 {
				t.Fatalf("tokens of %d bytes: %d bytes are stored and the reply goes on", len(token), stored)
			}
		}
		result{Reply: llm.Reply{Finish: last.Reason}}.wantFailure(t, llm.CodeMalformed, "64 MiB")
	}
}

func nested(depth int) string {
	return strings.Repeat(`{"a":`, depth-1) + `{"b":"[{\\\"[{"}` + strings.Repeat("}", depth-1)
}

func TestNestingLimit(t *testing.T) {
	deep := json.RawMessage(nested(llm.MaxNesting + 1))
	withState := func(state llm.ReplayState) llm.Request {
		return history(hello.Messages[0], llm.Message{Role: llm.RoleAssistant, Content: []llm.Block{llm.Text("a")}, Source: llm.Source{ReplayState: &state}})
	}
	deeper := json.RawMessage(nested(2 * llm.MaxNesting))
	eachDialect(t, func(t *testing.T, d dialect) {
		d.read(t, events(nested(llm.MaxNesting))+d.say("a")+d.finish()).wantText(t, "a")
		d.read(t, events(string(deep))+d.say("a")+d.finish()).wantFailure(t, llm.CodeMalformed, "500 levels")
		for field, req := range map[string]llm.Request{
			"tools[0]":                 with(llm.Options{}, llm.Tool{Name: "f", Parameters: deep}),
			"options.format.schema":    with(llm.Options{Format: &llm.Format{Schema: deep}}),
			"options.extra":            with(extra(d, string(deep))),
			"replayState":              withState(llm.ReplayState{Response: deeper}),
			"messages[1]: replayState": withState(llm.ReplayState{Blocks: []json.RawMessage{deeper}}),
		} {
			d.answering(t, nowhere, "").ask(t, req).wantFailure(t, llm.CodeInvalidRequest, field, "500 levels")
		}
	})
	contains(t, claude.encode(t, history(hello.Messages[0], assistant(call("a", "f", string(deep))), llm.ToolResult("a"))), "INVALID_JSON")
	inner := llm.Block{Type: llm.BlockText, Content: []llm.Block{llm.Text("a")}}
	chat.answering(t, nowhere, "").ask(t, history(llm.User(inner))).wantFailure(t, llm.CodeInvalidRequest, "cannot hold other blocks")
}

func TestPropertyEchoedKeyIsMaskedAtAnySplit(t *testing.T) {
	const text = "sk-sk-test is " + testKey + testKey + ", not sk-test-0123"
	eachDialect(t, func(t *testing.T, d dialect) {
		proptest.Check(t, 60, prop.ForAll(func(sizes []int) bool {
			var pieces []string
			rest := text
			for _, size := range sizes {
				size = min(size, len(rest))
				pieces, rest = append(pieces, rest[:size]), rest[size:]
			}
			got := d.read(t, d.say(append(pieces, rest)...)+d.finish()).message().Text()
			// Up to three letters of the key may have gone out before it was known to be the key.
			got = strings.NewReplacer("sk-[", "[", "sk[", "[", "s[", "[").Replace(got)
			return got == "sk-sk-test is [redacted][redacted], not sk-test-0123"
		}, gen.SliceOf(gen.IntRange(1, 12))))
	})
}

func TestEchoedKeyIsMaskedWhereverItStands(t *testing.T) {
	head, tail := testKey[:9], testKey[9:]
	for d, stream := range map[*dialect]string{
		&chat: chatDeltas(`{"reasoning_details":[{"type":"reasoning.text","text":"`+head+`"}]}`, `{"reasoning_details":[{"type":"reasoning.text","text":"`+tail+`"}]}`) +
			fragments(fragment(0, testKey, "f", `"`+head), fragment(0, "", "", tail+`"`)),
		&claude: claudeBlock(`{"type":"server_tool_use","id":"`+testKey+`"}`,
			`{"type":"input_json_delta","partial_json":"{\"q\":\"`+head+`"}`, `{"type":"input_json_delta","partial_json":"`+tail+`\"}"}`) + claude.say("a"),
		&google: events(googleParts(`{"functionCall":{"name":"f","willContinue":true}}`),
			googleParts(partialArgs(`{"jsonPath":"$.s","stringValue":"`+head+`"},{"jsonPath":"$.s","stringValue":"`+tail+`"}`))),
		&responses: events(fmt.Sprintf(responses.text, `"\u0073`+testKey[1:]+`"`)),
	} {
		got := d.read(t, stream+d.finish())
		chunks := got.comparable()
		contains(t, chunks, "[redacted]")
		if !got.Finish.Succeeded() || strings.Contains(chunks, head) || strings.Contains(chunks, tail) {
			t.Errorf("%s: %s", d.name, chunks)
		}
	}
}

func TestMaskingLeavesOrdinaryTextAlone(t *testing.T) {
	pieces := []string{"tasks", " ask", " sk-", "ollama", " customer-support", " proxy-secret-value", " opaque-bearer-token"}
	got := serve(t, chat, streamOf(chat.say(pieces...)+chat.finish()), func(e *llm.Endpoint) {
		e.Headers = map[string]string{"X-Team": "customer-support", "X-Key": "ollama", "X-Proxy-Secret": "proxy-secret-value", "X-Gate": "Bearer opaque-bearer-token"}
	}).ask(t, hello)
	var deltas []string
	for _, c := range got.chunks {
		if c.Type == llm.ChunkTextDelta {
			deltas = append(deltas, c.Text)
		}
	}
	equal(t, "deltas", deltas, append(pieces[:5:5], " [redacted]", " [redacted]"))
	chat.read(t, chat.say(testKey[:10])+chat.finish()).wantText(t, testKey[:10])
}
