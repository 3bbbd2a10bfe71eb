package events

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// IsHarness reports whether the log is one of DeepSeek Harness, which follows
// other rules than State's: it has no requests, attempts or llm/failed.
func (h *Header) IsHarness() bool { return h.Version == 0 }

// sessionID returns the header's id without the characters that a subject cannot hold. The Harness allows any text as an id.
func (h *Header) sessionID() string {
	id := strings.Map(func(r rune) rune {
		if isToken(string(r), "") {
			return r
		}
		return -1
	}, h.ID)
	return cmp.Or(id[:min(len(id), MaxIDLength)], "session")
}

// decodeHarness is DecodeData for a log of DeepSeek Harness. Its early logs
// have a message's fields directly in the data, and its delays have fractions.
func decodeHarness(t Type, raw []byte) (data Data, err error) {
	switch t {
	case TypeHeader, TypeChunk, TypeRetryStarted:
		return DecodeData(t, raw)
	case TypeUserMessage:
		m := &UserMessage{Role: llm.RoleUser}
		data, err = m, json.Unmarshal(raw, m)
	case TypeToolResult:
		data, err = decodeHarnessResult(raw)
	case TypeMessage:
		data, err = decodeHarnessMessage(raw)
	case TypeRetry:
		var r struct {
			Retry
			DelayMs float64 `json:"delayMs"`
			Failure struct {
				llm.Failure
				AfterMs float64 `json:"providerRetryAfterMs"`
			} `json:"failure"`
		}
		err = json.Unmarshal(raw, &r)
		r.Failure.ProviderRetryAfterMs = wholeMs(r.Failure.AfterMs)
		r.Retry.DelayMs, r.Retry.Failure = wholeMs(r.DelayMs), r.Failure.Failure
		data = &r.Retry
	default:
		return newCustom(t, raw), nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t, err)
	}
	return data, nil
}

func wholeMs(ms float64) int64 { return int64(math.Round(max(0, min(ms, maxWaitMs)))) }

func decodeHarnessResult(raw []byte) (Data, error) {
	var r struct {
		ToolResult
		CallID  string      `json:"callId"`
		Content []llm.Block `json:"content"`
		IsError bool        `json:"isError"`
	}
	err := json.Unmarshal(raw, &r)
	if r.Message.Content == nil {
		r.Message = llm.User(llm.Block{Type: llm.BlockToolResult, ToolCallID: r.CallID, Content: r.Content, IsError: r.IsError})
		r.Message.Source = llm.Source{Kind: "tool", CallID: r.CallID}
	}
	return &r.ToolResult, err
}

func decodeHarnessMessage(raw []byte) (Data, error) {
	var d struct {
		CallRef
		Message         llm.Message `json:"message"`
		Usage           *llm.Usage  `json:"usage"`
		Interrupted     bool        `json:"interrupted"`
		SourceEventSeqs []int64     `json:"sourceEventSeqs"`
		Content         []llm.Block `json:"content"`
		Provenance      llm.Source  `json:"provenance"`
	}
	err := json.Unmarshal(raw, &d)
	if d.Message.Content == nil {
		d.Provenance.Kind = "model"
		d.Message = llm.Message{Role: llm.RoleAssistant, Content: d.Content, Source: d.Provenance}
	}
	ref := AttemptRef{CallRef: d.CallRef, Route: d.Message.Source.Provider, Model: d.Message.Source.Model}
	return &Message{
		AttemptEnd: AttemptEnd{AttemptRef: ref, Usage: d.Usage},
		Message:    d.Message, Interrupted: d.Interrupted, SourceEventSeqs: d.SourceEventSeqs,
	}, err
}
