package events_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// harnessLog is a log in the manner of DeepSeek Harness, in the form that has no seqs or times.
const harnessLog = harnessLine + `{"type":"turn/start","data":{"turn":1}}
{"type":"step/start","data":{"turn":1,"step":1}}
{"type":"user/message","data":{"content":[{"type":"image","attachment":{"attachmentId":"a"}}],"source":{"kind":"user","rpcId":"r"}},"surfaceOp":"append"}
{"type":"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"finish","reason":{"kind":"error","failure":{"message":"slow down","code":"RATE_LIMIT"}}}}}
{"type":"llm/retry","data":{"retryId":"r1","turn":1,"step":1,"provider":"p","mode":"normal","policyKey":"k","retry":1,"delayMs":512.6,"failure":{"code":"RATE_LIMIT","message":"slow down"}}}
{"type":"llm/retry-started","data":{"retryId":"r1","turn":1,"step":1,"retry":1}}
{"type":"reasoning-chunks","data":{"turn":1,"step":1,"index":0,"dt":[3,-1],"texts":["Let"," me"," see"]}}
{"type":"session/title","data":{"title":"t"},"ignorable":true}
{"type":"tool-call-chunks","data":{"turn":1,"step":1,"index":1,"dt":[0],"id":"t1","name":"look","args":["{","}"]}}
{"type":"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"usage","usage":{"inputTokens":1,"outputTokens":2,"audioTokens":3}}}}
{"type":"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"finish","reason":{"kind":"tool-calls"}}}}
{"type":"assistant/message","data":{"turn":1,"step":1,"content":[{"type":"reasoning","text":"Let me see"},{"type":"tool-call","id":"t1","name":"look","arguments":"{}"}],"provenance":{"provider":"p","model":"m"},"usage":{"inputTokens":1,"outputTokens":2,"audioTokens":3}},"sourceEventSeqs":[6,7,8,10,11,12,13],"surfaceOp":"append"}
{"type":"tool/call","data":{"turn":1,"step":1,"callId":"t1"}}
{"type":"tool/result","data":{"turn":1,"step":1,"callId":"t1","content":[{"type":"text","text":"seen"}],"isError":false},"sourceEventSeqs":[15],"surfaceOp":"append"}
{"type":"step/end","data":{"turn":1,"step":1}}
{"type":"tool/result","data":{"turn":1,"step":1,"message":{"role":"user","content":[{"type":"tool-result","toolCallId":"t1","content":[]}]}},"surfaceOp":{"op":"replace","start":16,"end":16}}
{"type":"step/start","data":{"turn":1,"step":2}}
{"type":"assistant/chunk","data":{"turn":1,"step":2,"chunk":{"type":"text-delta","index":0,"text":"partial"}}}
{"type":"assistant/chunk","data":{"turn":1,"step":2,"chunk":{"type":"reasoning-delta","index":1,"text":" "}}}
{"type":"assistant/chunk","data":{"turn":1,"step":2,"chunk":{"type":"tool-call-delta","index":2,"id":"t2","argumentsDelta":"{"}}}
{"type":"assistant/message","data":{"turn":1,"step":2,"message":{"role":"assistant","content":[{"type":"text","text":"partial"}],"source":{"kind":"model","provider":"p","model":"m"}},"interrupted":true},"sourceEventSeqs":[20,21,22],"surfaceOp":"append"}
{"type":"step/end","data":{"turn":1,"step":2}}
{"type":"turn/end","data":{"turn":1}}
{"type":"assistant/chunk","data":{"turn":2,"step":1,"chunk":{"type":"finish","reason":{"kind":"stop"}}}}
{"type":"assistant/chunk","data":{"turn":3,"step":1,"chunk":{"type":"finish","reason":{"kind":"stop"}}}}
{"type":"llm/request","data":"the Harness has no such event, so it is a plugin's"}
`

func TestAHarnessLogGivesOrdinaryEvents(t *testing.T) {
	at := map[int]events.Event{}
	var next int64
	for _, e := range collect(t, read(harnessLog)) {
		if at[e.Line] = e; e.Session != "sessionId" || !e.Time.IsZero() || e.Line > 1 && e.Seq != next {
			t.Errorf("line %d is seq %d of session %q at %v, want seq %d and no time", e.Line, e.Seq, e.Session, e.Time, next)
		}
		next = e.NextSeq()
	}
	equal(t, "the header's id", at[1].Data.(*events.Header).ID, "{{sessionId}}")
	equal(t, "the role of an early user message", at[4].Data.(*events.UserMessage).Role, llm.RoleUser)
	equal(t, "a delay with a fraction", at[6].Data.(*events.Retry).DelayMs, 513)
	equal(t, "a packed row", at[10].Data, events.Data(&events.Run{Turn: 1, Step: 1, Chunks: []llm.Chunk{
		{Type: llm.ChunkToolCallDelta, Index: 1, ID: "t1", Name: "look", ArgumentsDelta: "{"},
		{Type: llm.ChunkToolCallDelta, Index: 1, ID: "t1", Name: "look", ArgumentsDelta: "}"},
	}}))
	equal(t, "its gaps", at[8].Data.(*events.Run).OffsetsMs, []int64{0, 3, 2})
	equal(t, "an unknown event", at[9].Data, events.Data(&events.Custom{Type: "session/title", Data: []byte(`{"title":"t"}`)}))
	early, cut := at[13].Data.(*events.Message), at[22].Data.(*events.Message)
	equal(t, "an early message", fmt.Sprint(transcript([]llm.Message{early.Message}), early.AttemptRef, *early.Usage, early.SourceEventSeqs),
		"Let me see call:t1{{ 1 1} 0 p m } {1 2 0 0 0} [6 7 8 10 11 12 13]")
	equal(t, "an early result", transcript([]llm.Message{at[15].Data.(*events.ToolResult).Message}), "result:t1")
	equal(t, "interrupted", []bool{early.Interrupted, cut.Interrupted}, []bool{false, true})
}

func TestAHarnessLogLosesNothingOnTheBusOrInAFile(t *testing.T) {
	checkNothingIsLost(t, []byte(harnessLog))
}

func TestAStoredHarnessLogGivesEachChunkItsTime(t *testing.T) {
	stored := harnessLine + `{"type":"text-chunks","seq0":0,"time0":1000,"data":{"turn":1,"step":1,"index":0,"dt":[5,-2],"texts":["a","b","c"]}}
{"type":"assistant/chunk","seq":3,"time":1010,"data":{"turn":1,"step":1,"chunk":{"type":"text-delta","index":0,"text":"d","logprob":-1}}}
{"type":"turn/end","seq":4,"time":1020,"data":{"turn":1}}
`
	log := collect(t, read(compressed(stored)))
	var times []time.Time
	for _, e := range chunkByChunk(collect(t, read(fileOf(log))))[1:] {
		times = append(times, e.Time)
	}
	ms := time.UnixMilli
	equal(t, "the times, once written again", times, []time.Time{ms(1000), ms(1005), ms(1003), ms(1010), ms(1020)})
	if !strings.Contains(fileOf(log), `"logprob":-1`) {
		t.Errorf("a delta has lost a field:\n%s", fileOf(log))
	}
}

func TestAnyHarnessIDGivesASessionThatFitsASubject(t *testing.T) {
	for id, want := range map[string]string{"ab-1": "ab-1", "a.b > *": "ab", "世界": "session", strings.Repeat("x", 200): strings.Repeat("x", 128)} {
		equal(t, id, collect(t, read(`{"type":"session","version":0,"id":"`+id+`"}`))[0].Session, want)
	}
}

func TestVerifyHoldsAHarnessLogToItsOwnRules(t *testing.T) {
	report := events.Verify(read(harnessLog))
	equal(t, "the report", report, events.Report{Header: report.Header, Events: 29, Calls: 2, Messages: 2})
	cut, _, _ := strings.Cut(harnessLog, `{"type":"step/end"`)
	equal(t, "the open step", events.Verify(read(cut)).UnderWay, &events.CallRef{Turn: 1, Step: 1})

	checkEdits(t, harnessLog, []edit{
		{13, `,"sourceEventSeqs":[6,7,8,10,11,12,13]`, ``, ""},
		{15, `"callId":"t1","content":[{"type":"text","text":"seen"}],"isError":false`, `"callId":"never","isError":true`, ""},
		{1, `"cwd"`, `"seedLength":30,"cwd"`, "27: short of its seedLength"},
		{2, `"turn":1`, `"turn":"one"`, "2: turn/start: "},
		{27, `"llm/request","data":"the Harness has no such event, so it is a plugin's"`, `"turn/start","data":{"turn":3}`, "27: want turn 2"},
		{24, `"turn/end","data":{"turn":1`, `"turn/start","data":{"turn":2`, "24: while turn 1 is open"},
		{23, `step/end`, `other`, "24: has an open step"},
		{16, `step/end`, `other`, "18: has an open step"},
		{18, `"step":2`, `"step":3`, "18: want step 2|19: which is not open"},
		{8, `"step":1`, `"step":2`, "8: which is not open"},
		{4, `"user/message","data":{`, `"assistant/chunk","data":{"turn":1,"step":1,"chunk":{"type":"finish","reason":{"kind":"stop"}},`, "5: follows its attempt's finish"},
		{5, `"kind":"error","failure"`, `"kind":"stop","was"`, "6: follows no failed attempt"},
		{5, `"assistant/chunk"`, `"other"`, "6: follows no failed attempt"},
		{6, `slow down`, `hurry`, "6: not the one that ended the attempt"},
		{7, `"retry":1`, `"retry":2`, "7: no llm/retry that waits"},
		{8, ` see`, ` think`, "13: block 1 has"},
		{11, `"inputTokens":1`, `"inputTokens":9`, "13: its usage"},
		{12, `"kind":"tool-calls"`, `"kind":"error"`, "13: finished as error"},
		{13, `[6,7,8,10,`, `[6,7,8,9,`, "13: the chunks are at [6-8 10-13]"},
		{14, `"t1"`, `"t9"`, "15: answers no tool/call"},
		{15, `"callId":"t1"`, `"message":{"content":[]}`, "15: exactly one tool-result"},
		{22, `,"interrupted":true`, ``, "22: it has 1 blocks, and the chunks make 3"},
	})
}
