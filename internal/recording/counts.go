package recording

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
)

// Counting tokens is no call, and the bus stores nothing of it. A recording keeps its counts as events of one more session.
const (
	countSession             = "token-counts"
	typeCount    events.Type = "recording/token-count"
)

// count is the data of such an event.
type count struct {
	Route   string         `json:"route"`
	Request llm.Request    `json:"request"`
	Count   llm.TokenCount `json:"count,omitzero"`
	Failure *llm.Failure   `json:"failure,omitempty"`
}

// counts holds counts by the text of their requests. One answers any number of equal requests.
type counts struct {
	recorded map[string]count
	asked    sync.Map // of those that this run was given
}

// cannotCount has the gateway give its estimate.
var cannotCount = llm.Failf(llm.CodeInvalidRequest, "the route cannot count tokens")

func (r *Recording) loadCount(data json.RawMessage) error {
	var c count
	if err := json.Unmarshal(data, &c); err != nil {
		return fmt.Errorf("%s: %w", typeCount, err)
	}
	if r.counts.recorded == nil {
		r.counts.recorded = map[string]count{}
	}
	r.counts.recorded[r.Matching.RequestText(c.Request)] = c
	r.named.add(c.Route, c.Request.Options)
	return nil
}

// CountTokens implements replay.Cache.
func (r *Recording) CountTokens(ctx context.Context, route string, req llm.Request, live llm.TokenCounter) (llm.TokenCount, *llm.Failure) {
	asked := withoutOrigins(r.Redactor.Request(req))
	text := r.Matching.RequestText(asked)
	c, found := r.counts.recorded[text]
	switch {
	case found:
	case r.Mode == Replay && len(r.counts.recorded) == 0: // as in sessions that were exported
		return llm.TokenCount{}, cannotCount
	case r.Mode == Replay:
		nearest := replayer.DiffNearest(slices.Sorted(maps.Keys(r.counts.recorded)), text)
		return llm.TokenCount{}, r.miss("no token count in %s matches this request. The nearest is:\n%s", r.Path, nearest)
	default:
		r.noteVolatile(asked)
		c = count{Route: route, Request: asked, Failure: cannotCount}
		if live != nil {
			c.Count, c.Failure = live.CountTokens(ctx, req)
		}
	}
	first, _ := r.counts.asked.LoadOrStore(text, c) // so that the program sees what a replay will give it
	c = first.(count)
	return c.Count, c.Failure
}

// withoutOrigins drops the ids and private state of messages, which matching does not compare.
func withoutOrigins(req llm.Request) llm.Request {
	req.Messages = slices.Clone(req.Messages)
	for i, m := range req.Messages {
		req.Messages[i] = llm.Message{Role: m.Role, Content: m.Content, Native: m.Native}
	}
	return req
}

// log returns the session of the counts that were asked, or nil if none was.
func (c *counts) log(check func(*llm.Failure) error) (log []events.Event, err error) {
	asked := map[string]count{}
	for text, answer := range c.asked.Range {
		asked[text.(string)] = answer.(count)
	}
	if len(asked) == 0 {
		return nil, nil
	}
	log = []events.Event{{Session: countSession, Seq: events.NoSeq, Data: &events.Header{Version: events.FormatVersion, ID: countSession}}}
	for seq, text := range slices.Sorted(maps.Keys(asked)) {
		if err := check(asked[text].Failure); err != nil {
			return nil, err
		}
		data, err := events.NewCustom(typeCount, asked[text])
		if err != nil {
			return nil, err
		}
		log = append(log, events.Event{Session: countSession, Seq: int64(seq), Data: data})
	}
	return log, nil
}
