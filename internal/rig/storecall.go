package rig

import (
	"errors"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/assembler"
	"github.com/llmbus/llmbus/services/retrier"
)

// Try is an attempt of 10 tokens in and 2 out. It succeeds unless it has a code, and an empty cost is unknown.
type Try struct {
	Route, Cost  string
	Code         llm.Code
	FirstChunkMs int
}

// StoreCall stores a whole call without the services, at a time of the test's choice. Each attempt but the last falls back to the next.
func (w *Store) StoreCall(header events.Header, at time.Time, labels events.Labels, tries ...Try) error {
	header.Version, header.CreatedAt = events.FormatVersion, at.UnixMilli()
	var err error
	step := func(next func(*events.State) []events.Data) {
		_, failed := JournalOf(w.Bus).Update(w.Ctx, header.ID, func(s *events.State) ([]events.Event, error) {
			log := journal.Data(next(s)...)
			for i := range log {
				log[i].Time = at
			}
			return log, nil
		})
		err = errors.Join(err, failed)
	}
	step(func(s *events.State) (log []events.Data) {
		if s.Header == nil {
			log = append(log, &header)
		}
		request := &events.Request{CallRef: events.CallRef{CallID: events.NewID(), Turn: 1, Step: 1}, Labels: labels}
		return append(log, new(events.UserMessage(llm.User(llm.Text("a question")))), request)
	})
	for i, t := range tries {
		step(func(s *events.State) []events.Data {
			ref := events.AttemptRef{CallRef: s.Call.Request.CallRef, Attempt: i + 1, Route: t.Route, Model: "vendor/" + t.Route}
			attempt := &events.Attempt{AttemptRef: ref, Policy: retry.Policy{Mode: "normal"}}
			if i+1 < len(tries) {
				attempt.Fallback = []string{tries[i+1].Route}
			}
			finish := llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}}
			if t.Code != "" {
				finish = llm.FailedChunk(llm.Failf(t.Code, "no"))
			}
			if t.Cost != "" {
				finish.Cost = money.Exactly(money.MustParse(t.Cost))
			}
			ms := int64(t.FirstChunkMs)
			return []events.Data{attempt, &events.Run{Turn: 1, Step: 1, Attempt: i + 1, OffsetsMs: []int64{ms, ms, ms}, Chunks: []llm.Chunk{
				{Type: llm.ChunkTextDelta, Text: "a"}, {Type: llm.ChunkUsage, Usage: &llm.Usage{InputTokens: 10, OutputTokens: 2}}, finish,
			}}}
		})
		step(assembler.Decide)
		if t.Code != "" {
			step(func(s *events.State) []events.Data { return retrier.Decide(s, 0) })
			step(retrier.Resume)
		}
	}
	return err
}
