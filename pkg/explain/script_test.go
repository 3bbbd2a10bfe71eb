package explain_test

import (
	"encoding/json"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// The processes that write to a log.
const (
	client = iota
	caller
	assembler
	retrier
	processes
)

const epoch = 1_800_000_000_000

// script writes a log. Each method first lets the given milliseconds pass.
type script struct {
	log     []events.Event
	now     int64
	next    int64
	skew    [processes]int64
	ref     events.AttemptRef
	retries int
}

func newScript() *script {
	return &script{now: epoch, log: []events.Event{{Seq: events.NoSeq, Data: &events.Header{Version: 1, ID: "s"}}}}
}

func (s *script) add(ms int64, by int, d events.Data) *script {
	s.now += ms
	e := events.Event{Seq: s.next, Time: time.UnixMilli(s.now + s.skew[by]), Data: d}
	s.log, s.next = append(s.log, e), e.NextSeq()
	return s
}

func (s *script) prompt(ms int64, text string) *script {
	s.retries = 0
	s.ref = events.AttemptRef{CallRef: events.CallRef{Turn: s.ref.Turn + 1, Step: 1}}
	return s.add(ms, client, new(events.UserMessage(llm.User(llm.Text(text))))).add(0, client, &events.Request{CallRef: s.ref.CallRef})
}

func (s *script) result(ms int64) *script {
	s.retries = 0
	s.ref = events.AttemptRef{CallRef: events.CallRef{Turn: s.ref.Turn, Step: s.ref.Step + 1}}
	return s.add(ms, client, &events.ToolResult{Message: llm.ToolResult("c", llm.Text("21"))}).add(0, client, &events.Request{CallRef: s.ref.CallRef})
}

func (s *script) attempt(ms int64, route string) *script {
	s.ref.Attempt, s.ref.Route, s.ref.Model = s.ref.Attempt+1, route, "m"
	return s.add(ms, caller, &events.Attempt{AttemptRef: s.ref})
}

func (s *script) chunk(ms int64, c llm.Chunk) *script {
	return s.add(ms, caller, &events.Run{Turn: s.ref.Turn, Step: s.ref.Step, Attempt: s.ref.Attempt, Chunks: []llm.Chunk{c}})
}

func (s *script) text(ms int64, text string) *script {
	return s.chunk(ms, llm.Chunk{Type: llm.ChunkTextDelta, Text: text})
}

func (s *script) usage(in, out int) *script {
	return s.chunk(0, llm.Chunk{Type: llm.ChunkUsage, Usage: &llm.Usage{InputTokens: in, OutputTokens: out}})
}

func (s *script) fail(ms int64, code llm.Code) *script {
	f := llm.Failf(code, "it broke")
	return s.chunk(ms, llm.FailedChunk(f)).add(0, assembler, &events.RequestError{AttemptEnd: events.AttemptEnd{AttemptRef: s.ref}, Failure: *f})
}

func (s *script) schedule(delay int64, reason retry.Reason, fallback string) *script {
	s.retries++
	return s.add(0, retrier, &events.Retry{CallRef: s.ref.CallRef, Retry: s.retries, Provider: "main", DelayMs: delay, Reason: reason, Fallback: fallback})
}

func (s *script) wait(ms int64, reason retry.Reason, fallback string) *script {
	return s.schedule(ms, reason, fallback).add(ms, retrier, &events.RetryStarted{CallRef: s.ref.CallRef})
}

func (s *script) answer(ms, closing int64, content ...llm.Block) *script {
	finish := llm.Finish{Kind: llm.FinishStop}
	return s.chunk(ms, llm.Chunk{Type: llm.ChunkFinish, Reason: &finish}).add(closing, assembler, &events.Message{
		AttemptEnd: events.AttemptEnd{AttemptRef: s.ref}, Finish: finish, Message: llm.Message{Role: llm.RoleAssistant, Content: content},
	})
}

func (s *script) giveUp(ms int64, code llm.Code) *script {
	return s.add(ms, retrier, &events.Failed{AttemptRef: s.ref, Failure: *llm.Failf(code, "it broke")})
}

func (s *script) mark(ms int64, t events.Type, data string) *script {
	return s.add(ms, client, &events.Custom{Type: t, Data: json.RawMessage(data)})
}

func (s *script) analyzer(quote int) *explain.Analyzer {
	a := &explain.Analyzer{Quote: func(int) int { return quote }}
	for _, e := range s.log {
		a.Add(e)
	}
	return a
}

func (s *script) explain() explain.Analysis {
	log := func(yield func(events.Event, error) bool) {
		for _, e := range s.log {
			if !yield(e, nil) {
				return
			}
		}
	}
	a, _ := explain.Log(log, func() time.Time { return time.UnixMilli(s.now) }) // this log has no errors
	return a
}

func (s *script) pass(ms int64) *script {
	s.now += ms
	return s
}
