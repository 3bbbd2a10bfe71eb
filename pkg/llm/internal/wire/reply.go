package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

const (
	// chunkCost is the JSON that a session file has around each chunk's content.
	chunkCost = 160
	// itemCost is what a block or a hidden item counts for against the reply's
	// limit, so that an endless run of empty ones also reaches it.
	itemCost = 256
)

// Reply turns what a Decoder finds into chunks that keep the adapter's contract.
type Reply struct {
	// State is the dialect's own replay state for the message as a whole.
	State json.RawMessage

	// Response is filled in by the decoder, but for its Usage and Native.
	Response llm.Response

	// OneCall says that the request forbids parallel tool calls. A decoder enforces that if its provider cannot.
	OneCall bool

	dialect  llm.Dialect
	describe func() []byte
	opened   bool // a chunk has been emitted
	rawUsage []byte
	yield    func(llm.Chunk) bool
	issuer   string
	echo     *fault.Echo
	meter    meter

	awaitsThinkTag bool // the route reads think tags, and no text has come
	allowEmpty     bool

	blocks  []*Block // those that have started, by chunk index
	calls   []*Block
	callIDs map[string]bool
	flowing *Block
	tagged  *Block            // the text that is read for think tags
	hidden  []json.RawMessage // items that no block has followed yet
	others  []*Reply          // the response's other choices
	usage   *llm.Usage
	size    int // of the deltas, as they are stored
	held    int // all else that is kept, which has a limit of the same size

	stopped   bool // the provider has given a finish reason
	ended     bool // the provider has sent its last event
	cutOff    bool
	paused    bool
	failure   *llm.Failure
	abandoned bool // the consumer has left its loop
}

// Write adds text or reasoning, for a dialect that does not delimit blocks:
// a change of kind ends one block and starts the next. It returns that block.
func (r *Reply) Write(kind llm.BlockType, text Text) *Block {
	if text == "" {
		return nil
	}
	b := r.Flowing(kind, false)
	b.Append(text)
	return b
}

// Flowing returns the block that Write adds to, or one like it for the text of a refusal.
func (r *Reply) Flowing(kind llm.BlockType, refusal bool) *Block {
	if b := r.flowing; b == nil || b.kind != kind || b.refusal != refusal || b.closed {
		r.Break()
		r.flowing = r.Open(kind)
		r.flowing.refusal = refusal
	}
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
	b := &Block{reply: r, kind: kind, joiner: r.NewJoiner()}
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

// Add adds a native block that has come whole.
func (r *Reply) Add(object []byte) {
	r.Break()
	b := r.Open(llm.BlockNative)
	b.Start()
	b.SetNative(object)
	b.Close()
}

// Alternative returns the reply of another choice in the same response, and the function that ends it. Its chunks go nowhere.
func (r *Reply) Alternative() (other *Reply, end func() llm.Reply) {
	var assembler llm.Assembler
	other = &Reply{dialect: r.dialect, issuer: r.issuer, echo: r.echo, yield: func(c llm.Chunk) bool {
		assembler.Push(c)
		return true
	}}
	r.others = append(r.others, other)
	return other, func() llm.Reply {
		if failure := other.conclude(); failure != nil {
			other.finishWith(llm.FailedChunk(failure))
		}
		return assembler.Reply()
	}
}

// Spend counts bytes that a decoder holds against the reply's limit.
func (r *Reply) Spend(bytes int) { r.held += bytes }

// Pass hands on an event that only this dialect knows, as a JSON object.
func (r *Reply) Pass(event []byte) {
	r.size += len(event)
	r.emit(llm.Chunk{Type: llm.ChunkNativeEvent, Native: new(r.native(event))})
}

func (r *Reply) native(object []byte) llm.Native { return codec.NativeOf(r.dialect, object) }

// Identify records the provider's id of the reply, of which the first counts, and its name for the model.
func (r *Reply) Identify(id, model Text) {
	if r.Response.ID == "" {
		r.Response.ID = strings.Clone(id.Whole())
	}
	if model != "" && string(model) != r.Response.Model {
		r.Response.Model = strings.Clone(model.Whole())
	}
}

// SetUsage replaces the token counts, and the provider's own account of them. Zeros do not replace real ones.
func (r *Reply) SetUsage(u llm.Usage, raw []byte) {
	if r.usage == nil || u != (llm.Usage{}) {
		r.usage, r.rawUsage = &u, raw
	}
}

func (r *Reply) emit(c llm.Chunk) {
	if !r.opened && c.Type != llm.ChunkUsage && c.Type != llm.ChunkFinish {
		r.opened, c.Response = true, r.response(nil)
	}
	r.size += chunkCost + len(c.ID)
	r.abandoned = r.abandoned || !r.yield(c)
}

// response returns nil if the provider has said nothing of its reply.
func (r *Reply) response(usage []byte) *llm.Response {
	if r.describe == nil {
		return nil
	}
	response := r.Response
	response.Usage, response.Native = r.native(usage), r.native(r.describe())
	if response == (llm.Response{}) {
		return nil
	}
	return &response
}

// OverLimit reports whether the reply has grown too large, and so will fail once the current event is read.
func (r *Reply) OverLimit() bool { return r.checkSize() != nil }

func (r *Reply) checkSize() *llm.Failure {
	if max(r.size, r.held) <= llm.MaxReplyBytes {
		return nil
	}
	return llm.Failf(llm.CodeMalformed, "the reply is over the limit of %d MiB, as it is stored", llm.MaxReplyBytes>>20)
}

// conclude finishes a reply that the provider has ended, or returns why it is no answer.
func (r *Reply) conclude() *llm.Failure {
	if failure := cmp.Or(r.failure, r.checkSize()); failure != nil {
		return failure
	}
	if !r.ended && slices.ContainsFunc(r.others, func(other *Reply) bool { return !other.stopped }) {
		return llm.Failf(llm.CodeTransport, "the stream ended before the finish of one of its choices")
	}
	if r.tagged != nil {
		r.tagged.flush()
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
	case r.paused:
		kind = llm.FinishPaused
	}
	answer := llm.Reply{Finish: &llm.Finish{Kind: kind}}
	for _, b := range r.blocks {
		b.flush()
		answer.Content = append(answer.Content, b.whole())
	}
	answer.Finish.AllowEmpty = r.allowEmpty && r.stopped && answer.Failure() != nil
	if failure := answer.Failure(); failure != nil {
		return failure
	}
	for _, b := range r.blocks {
		b.Close()
	}
	r.finishWith(llm.Chunk{Type: llm.ChunkFinish, Reason: answer.Finish, ReplayState: r.replayState()})
	return nil
}

func (r *Reply) finishWith(finish llm.Chunk) {
	if r.usage != nil {
		r.emit(llm.Chunk{Type: llm.ChunkUsage, Usage: r.usage})
	}
	finish.Response = r.response(r.rawUsage)
	finish.Cost = r.cost(finish)
	r.emit(finish)
}
