package wire

import (
	"crypto/rand"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Block is a block of a Reply that is being written. Once it is closed, it takes no more text.
type Block struct {
	reply           *Reply
	kind            llm.BlockType
	index           int
	started, closed bool
	body            strings.Builder
	joiner          Joiner
	state           State
	native          llm.Native
	refusal         bool
	tags            *thinkTags

	id, name string
	madeUpID bool
}

// Start makes the block part of the reply even if it never gets any text.
func (b *Block) Start() {
	if b.started {
		return
	}
	r := b.reply
	b.started, b.index = true, len(r.blocks)
	b.state.Before, r.hidden = r.hidden, nil
	r.blocks = append(r.blocks, b)
	start := llm.Chunk{Type: llm.ChunkBlockStart, Index: b.index, BlockType: b.kind, Refusal: b.refusal}
	if b.native != (llm.Native{}) {
		start.Native = new(b.native)
	}
	r.emit(start)
}

// SetNative gives the block the members that only this dialect knows, as a JSON object.
func (b *Block) SetNative(object []byte) {
	b.reply.Spend(len(object))
	b.native = b.reply.native(object)
}

// MarkRefusal says that the text is a refusal, unless some of it has gone out as an answer.
func (b *Block) MarkRefusal() { b.refusal = b.refusal || !b.started }

// Pass hands on a delta that only this dialect knows, as a JSON object.
func (b *Block) Pass(delta []byte) {
	b.Start()
	b.reply.size += len(delta)
	b.reply.emit(llm.Chunk{Type: llm.ChunkNativeDelta, Index: b.index, Native: new(b.reply.native(delta))})
}

// Append adds text, reasoning or a call's arguments.
func (b *Block) Append(piece Text) {
	if b.closed || piece == "" {
		return
	}
	r := b.reply
	r.Resume()
	if r.awaitsThinkTag && b.kind == llm.BlockText {
		r.awaitsThinkTag, r.tagged, b.tags = false, b, &thinkTags{reply: r}
	}
	if b.tags != nil {
		b.write(b.tags.next(b.joiner.Next(piece)))
		return
	}
	b.write(b.joiner.Next(piece))
	if b.kind != llm.BlockToolCall && b.joiner.Holding() {
		b.Start()
	}
}

// flush writes what has been held back.
func (b *Block) flush() {
	rest := b.joiner.Rest()
	if b.tags != nil {
		rest = b.tags.next(rest)
		rest += b.tags.rest()
	}
	b.write(rest)
}

// storedSize is about the length of a text in JSON, where a control character takes up to six bytes.
func storedSize(text string) int {
	size := len(text)
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"', c == '\\', c == '\n', c == '\t', c == '\r':
			size++
		case c < ' ':
			size += escapeBytes - 1
		}
	}
	return size
}

func (b *Block) write(text string) {
	if text == "" {
		return
	}
	r := b.reply
	r.size += storedSize(text)
	if r.size > llm.MaxReplyBytes {
		return
	}
	b.body.Grow(len(text)) // doubles, where a write alone would add a quarter
	b.body.WriteString(text)
	switch b.kind {
	case llm.BlockText:
		b.Start()
		r.emit(llm.Chunk{Type: llm.ChunkTextDelta, Index: b.index, Text: text})
	case llm.BlockReasoning:
		b.Start()
		r.emit(llm.Chunk{Type: llm.ChunkReasoningDelta, Index: b.index, Text: text})
	default:
		if b.started {
			r.emit(llm.Chunk{Type: llm.ChunkToolCallDelta, Index: b.index, ID: b.id, ArgumentsDelta: text})
		}
	}
}

// Identify gives an open call its id and name; either may be empty. The first id
// stays. A call that starts with none, or with another call's, gets a random one.
func (b *Block) Identify(id, name string) {
	r := b.reply
	if id != "" && (b.id == "" || b.madeUpID) && !r.callIDs[id] {
		if r.callIDs == nil {
			r.callIDs = map[string]bool{}
		}
		b.id, b.madeUpID = Text(strings.Clone(id)).Whole(), false
		r.callIDs[b.id] = true
		r.Spend(len(id))
	}
	if name == "" || name == b.name {
		return
	}
	b.name = Text(strings.Clone(name)).Whole()
	r.Spend(len(name))
	if b.id == "" {
		b.id, b.madeUpID = MadeUpPrefix+rand.Text(), true
	}
	early := ""
	if !b.started {
		early = b.body.String()
	}
	b.Start()
	r.emit(llm.Chunk{Type: llm.ChunkToolCallDelta, Index: b.index, ID: b.id, Name: b.name, ArgumentsDelta: early})
}

// MadeUpPrefix begins the id of a call that its provider gave none.
const MadeUpPrefix = "call_lb_"

// Name returns a call's name.
func (b *Block) Name() string { return b.name }

// Text returns the text or arguments that the provider has sent so far.
func (b *Block) Text() string {
	if b.tags != nil {
		return b.tags.raw.String()
	}
	return b.body.String()
}

// SetState gives the block the dialect's own replay state.
func (b *Block) SetState(own json.RawMessage) {
	b.reply.Spend(len(own))
	b.state.Own = own
}

// Close ends the block. One that never started leaves no trace.
func (b *Block) Close() {
	if b.closed {
		return
	}
	b.flush()
	if b.kind == llm.BlockToolCall && b.started && !b.reply.cutOff && strings.TrimSpace(b.Text()) == "" {
		b.write("{}")
	}
	b.closed = true
	if !b.started {
		return
	}
	end := llm.Chunk{Type: llm.ChunkBlockEnd, Index: b.index, Block: new(b.whole())}
	// A live client needs a signature, or the issuer's name, before the next block, and cannot wait for the finish.
	if len(b.state.Own) > 0 || codec.HoldsEncrypted(*end.Block) {
		end.ReplayState = &llm.ReplayState{Issuer: b.reply.issuer, Blocks: []json.RawMessage{rawjson.Marshal(State{Own: b.state.Own})}}
	}
	b.reply.emit(end)
}

func (b *Block) whole() llm.Block {
	if b.kind == llm.BlockToolCall {
		return llm.Block{Type: b.kind, ID: b.id, Name: b.name, Arguments: b.Text(), Native: b.native}
	}
	return llm.Block{Type: b.kind, Text: b.body.String(), Refusal: b.refusal, Native: b.native}
}
