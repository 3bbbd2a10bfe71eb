package redact_test

import (
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// BenchmarkLongReply redacts a reply of 100,000 chunks, which has an address in every tenth.
func BenchmarkLongReply(b *testing.B) {
	s := &session{t: b}
	s.add(&events.Header{Version: events.FormatVersion, ID: "s"})
	var chunks []llm.Chunk
	for _, piece := range split(strings.Repeat("Please write to "+address+" too\n", 10_000), []int{4}) {
		chunks = append(chunks, llm.Chunk{Type: llm.ChunkTextDelta, Text: piece})
	}
	chunks = append(chunks, llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}})
	s.call(events.Submission{Request: events.Request{CallRef: events.CallRef{CallID: "c"}}, Messages: []llm.Message{llm.User(llm.Text("Hi"))}}, chunks...)
	r := redactor(b, emailRule)
	for b.Loop() {
		for _, err := range r.Log(each(s.log)) {
			if err != nil {
				b.Fatal(err)
			}
		}
	}
}
