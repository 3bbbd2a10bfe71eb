package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// itemCost is what a block or a hidden item counts for against the reply's
// limit, so that an endless run of empty ones also reaches it.
const itemCost = 256

// Reply turns what a Decoder finds into chunks that keep the adapter's contract.
type Reply struct {
	// State is the dialect's own replay state for the message as a whole.
	State json.RawMessage

	yield  func(llm.Chunk) bool
	issuer string

	blocks  []*Block // those that have started, by chunk index
	calls   []*Block
	callIDs map[string]bool
	flowing *Block
	hidden  []json.RawMessage // items that no block has followed yet
	usage   *llm.Usage
	size    int // of the content
	held    int // all else that is kept, which has a limit of the same size

	stopped   bool // the provider has given a finish reason
	ended     bool // the provider has sent its last event
	cutOff    bool
	failure   *llm.Failure
	abandoned bool // the consumer has left its loop
}

// Write adds text or reasoning, for a dialect that does not delimit blocks:
// a change of kind ends one block and starts the next. It returns that block.
func (r *Reply) Write(kind llm.BlockType, text Text) *Block {
	if text == "" {
		return nil
	}
	if r.flowing == nil || r.flowing.kind != kind || r.flowing.closed {
		r.Break()
		r.flowing = r.Open(kind)
	}
	r.flowing.Append(text)
	return r.flowing
}

// Break ends the block that Write is adding to.
func (r *Reply) Break() {
	if r.flowing != nil {
		r.flowing.Close()
	}
}

// Open returns a new block. It starts with its first text, or a call with its name.
func (r *Reply) Open(kind llm.BlockType) *Block {
	r.Spend(itemCost)
	b := &Block{reply: r, kind: kind}
	if kind == llm.BlockToolCall {
		r.Break()
		r.calls = append(r.calls, b)
	}
	return b
}

// Hide keeps an item that is no block, such as a server tool's, to be sent back at this place.
func (r *Reply) Hide(item json.RawMessage) {
	r.Break()
	r.Spend(itemCost + len(item))
	r.hidden = append(r.hidden, item)
}

// Spend counts bytes that a decoder holds against the reply's limit.
func (r *Reply) Spend(bytes int) { r.held += bytes }

// SetUsage replaces the token counts. Zeros do not replace real ones.
func (r *Reply) SetUsage(u llm.Usage) {
	if r.usage == nil || u != (llm.Usage{}) {
		r.usage = &u
	}
}

// Stop records a finish reason in any provider's words, since proxies pass on
// each other's. One that it does not know is a normal stop. Reading goes on, as usage may follow.
func (r *Reply) Stop(reason, detail string) {
	if reason != "" {
		r.stop(reason, detail, "")
	}
}

// StopShort is Stop for a reason that is known not to be a normal stop.
func (r *Reply) StopShort(reason, detail string) { r.stop(reason, detail, llm.CodeServer) }

// Refuse is Stop for a reason that is known to be a filter's.
func (r *Reply) Refuse(reason, detail string) { r.stop(reason, detail, llm.CodeContentFilter) }

func (r *Reply) stop(reason, detail string, code llm.Code) {
	r.stopped = true
	switch strings.ToLower(reason) {
	case "length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded":
		r.cutOff, code = true, ""
	case "content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened", "safety", "recitation", "language",
		"blocklist", "prohibited_content", "spii", "model_armor", "image_safety", "image_prohibited_content", "image_recitation":
		code = llm.CodeContentFilter
	case "malformed_function_call", "malformed_response", "unexpected_tool_call", "too_many_tool_calls":
		code = llm.CodeMalformed
	case "missing_thought_signature":
		code = llm.CodeInvalidRequest
	case "error", "network_error", "insufficient_system_resource", "abort", "cancelled":
		code = llm.CodeServer
	}
	if code != "" {
		r.failure = llm.Failf(code, "the provider ended the reply with %q. %s", reason, detail)
	}
}

// Resume takes back a normal stop, because more content has followed it.
func (r *Reply) Resume() { r.stopped = r.failure != nil }

// End records the stream's last event.
func (r *Reply) End() { r.ended = true }

func (r *Reply) emit(c llm.Chunk) {
	r.abandoned = r.abandoned || !r.yield(c)
}

func (r *Reply) checkSize() *llm.Failure {
	if max(r.size, r.held) <= llm.MaxReplyBytes {
		return nil
	}
	return llm.Failf(llm.CodeMalformed, "the reply is over the limit of %d MiB", llm.MaxReplyBytes>>20)
}

// conclude finishes a reply that the provider has ended, or returns why it is no answer.
func (r *Reply) conclude() *llm.Failure {
	if failure := cmp.Or(r.failure, r.checkSize()); failure != nil {
		return failure
	}
	kind := llm.FinishStop
	for _, call := range r.calls {
		if call.started {
			kind = llm.FinishToolCalls
		} else if call.body.Len() > 0 && !r.cutOff {
			return llm.Failf(llm.CodeMalformed, "the provider sent a tool call with no name")
		}
	}
	switch {
	case r.cutOff:
		kind = llm.FinishMaxTokens
	case kind == llm.FinishStop && !slices.ContainsFunc(r.blocks, func(b *Block) bool { return b.body.Len() > 0 }):
		return llm.Failf(llm.CodeEmptyResponse, "the provider finished with no content")
	}
	for _, b := range r.blocks {
		b.Close()
	}
	r.finishWith(llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: kind}, ReplayState: r.replayState()})
	return nil
}

func (r *Reply) finishWith(finish llm.Chunk) {
	if r.usage != nil {
		r.emit(llm.Chunk{Type: llm.ChunkUsage, Usage: r.usage})
	}
	r.emit(finish)
}
