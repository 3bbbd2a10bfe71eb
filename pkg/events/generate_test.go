package events_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func anyText(r *rand.Rand) string {
	var text strings.Builder
	for range r.IntN(4) {
		text.WriteString(pick(r, "a", " word", "\n", "\r\n", "\r", `"`, `\`, `\"}}}`, "\x00", "\x1b[0m", "\x7f", "é", "世", "🙂", "\u2028", "\ufeff", "\ufffd", "<&>"))
	}
	return text.String()
}

// anyChunks repeats indexes, leaves out starts, closes twice and lets stragglers follow a close.
func anyChunks(r *rand.Rand, last llm.Chunk) []llm.Chunk {
	chunks := []llm.Chunk{delta("x" + anyText(r))}
	for range r.IntN(12) {
		index := r.IntN(4)
		chunks = append(chunks, pick(r,
			llm.Chunk{Type: llm.ChunkTextDelta, Index: index, Text: anyText(r)},
			llm.Chunk{Type: llm.ChunkReasoningDelta, Index: index, Text: anyText(r)},
			llm.Chunk{Type: llm.ChunkToolCallDelta, Index: index, ID: pick(r, "", "t1", "t2"), Name: pick(r, "", "look"), ArgumentsDelta: anyText(r)},
			llm.Chunk{Type: llm.ChunkBlockStart, Index: index, BlockType: pick(r, llm.BlockText, llm.BlockReasoning)},
			llm.Chunk{Type: llm.ChunkBlockEnd, Index: index, Block: new(pick(r, llm.Text(anyText(r)), toolCall("t3")))},
			usage(r.IntN(100)),
		))
	}
	if r.IntN(3) == 0 {
		last.ReplayState = &llm.ReplayState{Issuer: "i", Response: json.RawMessage(`{"a":[1,"<"]}`), Blocks: make([]json.RawMessage, r.IntN(3))}
		for i := range last.ReplayState.Blocks {
			last.ReplayState.Blocks[i] = json.RawMessage(pick(r, "null", `"sig"`))
		}
		if len(last.ReplayState.Blocks) == 0 {
			last.ReplayState.Blocks = nil
		}
	}
	return append(chunks, last)
}

// anyMessages need not make sense: results may answer nothing, and calls may lack results.
func anyMessages(r *rand.Rand, history []llm.Message) (messages []llm.Message) {
	if n := len(history); n > 0 && r.IntN(3) > 0 {
		for _, call := range history[n-1].ToolCalls() {
			messages = append(messages, llm.ToolResult(call.ID, llm.Text(anyText(r))))
		}
	}
	for range r.IntN(3) {
		id := pick(r, "t1", "t2")
		messages = append(messages, pick(r,
			user(anyText(r)), user(anyText(r)), user(anyText(r)), llm.User(llm.Image("image/png", []byte{1})),
			llm.Message{Role: llm.RoleSystem, Content: []llm.Block{llm.Text("aside")}},
			assistant(llm.Text(anyText(r))), assistant(toolCall(id)), llm.ToolResult(id),
			llm.User(llm.Text("and"), llm.ToolResult(id).Content[0]),
		))
	}
	return messages
}

func (s *session) anySubmission(r *rand.Rand) events.Submission {
	sub := s.submission(anyMessages(r, s.History())...)
	sub.Request.System = pick(r, "", "Be brief.", "Be kind.")
	sub.Request.Tools = pick(r, nil, []llm.Tool{{Name: "look"}}, []llm.Tool{{Name: "ask", Parameters: json.RawMessage(`{"type":"object"}`)}})
	sub.Request.Labels = pick(r, nil, events.Labels{"team": anyText(r)})
	sub.Request.Deadline = pick(r, time.Time{}, time.UnixMilli(epochMs).UTC())
	if r.IntN(5) == 0 {
		sub.Keep = new(r.IntN(len(s.History())+3) - 1)
	}
	return sub
}

// streamInRuns stores chunks in runs of any length. Their times do not depend on the grouping.
func (s *session) streamInRuns(grouping *rand.Rand, chunks []llm.Chunk) {
	s.add(s.nextAttempt())
	for len(chunks) > 0 {
		run := s.Call.NewRun(chunks[:1+grouping.IntN(len(chunks))]...)
		for i := range run.Chunks {
			run.OffsetsMs = append(run.OffsetsMs, 10*int64(i))
		}
		s.add(run)
		chunks = chunks[len(run.Chunks):]
	}
}

// anyOutcome takes the call under way to its end.
func (s *session) anyOutcome(r, grouping *rand.Rand) {
	for s.Call != nil {
		switch phase := s.Phase(); {
		case r.IntN(12) == 0:
			s.add(s.failure(retry.Stopped))
		case phase == events.Queued:
			s.streamInRuns(grouping, anyChunks(r, pick(r, finish(llm.FinishStop), finish(llm.FinishToolCalls), finish(llm.FinishMaxTokens), failing(llm.CodeServer))))
			s.add(s.ending())
		case phase == events.Waiting:
			s.add(s.Call.Retry.Started())
		case s.Call.RouteRetries < 2:
			s.add(s.nextRetry(retry.Backoff, pick(r, "", "", "backup")))
		default:
			s.add(s.failure(retry.RetriesSpent))
		}
	}
}

func (s *session) anyCalls(r, grouping *rand.Rand) *session {
	for range 1 + r.IntN(6) {
		if r.IntN(4) == 0 {
			s.add(must(events.NewCustom("app/note", pick[any](r, nil, 7, anyText(r), []int{}, map[string]string{"k": anyText(r)}))))
		}
		if data, err := s.Submit(s.anySubmission(r)); err == nil {
			for i, d := range data {
				// The ids that Submit makes are not the same twice.
				switch d := d.(type) {
				case *events.UserMessage:
					d.ID = fmt.Sprint(i)
				case *events.ToolResult:
					d.Message.ID = fmt.Sprint(i)
				}
			}
			s.add(data...)
			s.anyOutcome(r, grouping)
		}
	}
	return s
}

func anySession(t testing.TB, r *rand.Rand) *session { return newSession(t).anyCalls(r, r) }
