// Package content finds the messages and blocks in a log's events, for whatever shows or searches them.
package content

import (
	"crypto/sha256"
	"encoding/hex"
	"iter"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Messages returns the messages that an event stores. A request's is its system prompt, if it spells that out.
func Messages(e events.Event) []llm.Message {
	switch d := e.Data.(type) {
	case *events.UserMessage:
		return []llm.Message{llm.Message(*d)}
	case *events.ToolResult:
		return []llm.Message{d.Message}
	case *events.Message:
		return []llm.Message{d.Message}
	case *events.HistoryReplace:
		return d.Messages
	case *events.HistoryAmend:
		return d.Messages
	case *events.Request:
		return []llm.Message{{Role: llm.RoleSystem, Content: llm.Request{System: d.System, SystemBlocks: d.SystemBlocks}.Instructions()}}
	default:
		return nil
	}
}

// Blocks yields the blocks of an event's messages, and those within a tool's result.
func Blocks(e events.Event) iter.Seq[llm.Block] {
	return func(yield func(llm.Block) bool) {
		for _, m := range Messages(e) {
			if !walk(m.Content, yield) {
				return
			}
		}
	}
}

func walk(blocks []llm.Block, yield func(llm.Block) bool) bool {
	for _, b := range blocks {
		if !yield(b) || !walk(b.Content, yield) {
			return false
		}
	}
	return true
}

// Digest names a block's stored data.
func Digest(b llm.Block) string {
	sum := sha256.Sum256([]byte(b.Data))
	return hex.EncodeToString(sum[:16])
}
