package llm

import (
	"cmp"
	"strconv"
	"strings"
)

// Assembler folds one attempt's chunks into a reply. Blocks keep the order in
// which they were first seen, a delta needs no block-start, and the first close
// of a block wins: whatever follows it is ignored, as is whatever follows the
// finish. The zero value is ready to use.
type Assembler struct {
	order   []*partial
	byIndex map[int]*partial
	usage   *Usage
	finish  *Finish
	state   *ReplayState
}

type partial struct {
	index    int
	kind     BlockType
	id, name string
	body     strings.Builder // text, or a call's arguments
	closed   *Block
}

// Reply is what an attempt's chunks amount to.
type Reply struct {
	Content     []Block
	Usage       *Usage  // nil when the provider gave none
	Finish      *Finish // nil until the finish chunk: an unfinished reply is never a stop
	ReplayState *ReplayState
}

// Push folds in the next chunk.
func (a *Assembler) Push(c Chunk) {
	if a.finish != nil {
		return
	}
	switch c.Type {
	case ChunkBlockStart:
		a.block(c.Index, c.BlockType)
	case ChunkTextDelta:
		a.block(c.Index, BlockText).extend(false, c.Text)
	case ChunkReasoningDelta:
		a.block(c.Index, BlockReasoning).extend(false, c.Text)
	case ChunkToolCallDelta:
		p := a.block(c.Index, BlockToolCall)
		p.id, p.name = cmp.Or(c.ID, p.id), cmp.Or(c.Name, p.name)
		p.extend(true, c.ArgumentsDelta)
	case ChunkBlockEnd:
		if c.Block == nil {
			return
		}
		if p := a.block(c.Index, c.Block.Type); p.closed == nil {
			p.closed = c.Block
			p.body.Reset()
		}
	case ChunkUsage:
		a.usage = c.Usage
	case ChunkFinish:
		a.finish, a.state = c.Reason, c.ReplayState
	}
}

// Block returns the block at a chunk index as it stands, and whether there is one.
func (a *Assembler) Block(index int) (Block, bool) {
	p, ok := a.byIndex[index]
	if !ok {
		return Block{}, false
	}
	return p.assemble(), true
}

// Reply returns what has been folded so far. A reply cut off at max-tokens has
// no tool calls, since any of them may be half-written.
func (a *Assembler) Reply() Reply {
	reply := Reply{Content: make([]Block, 0, len(a.order)), Usage: a.usage, Finish: a.finish}
	cutOff := a.finish != nil && a.finish.Kind == FinishMaxTokens
	perBlock := a.state != nil && a.state.Blocks != nil
	// State that does not line up with the blocks would sign the wrong ones.
	if a.state != nil && (!perBlock || len(a.state.Blocks) == len(a.order)) {
		reply.ReplayState = &ReplayState{Issuer: a.state.Issuer, Response: a.state.Response}
	}
	for i, p := range a.order {
		block := p.assemble()
		if cutOff && block.Type == BlockToolCall {
			continue
		}
		reply.Content = append(reply.Content, block)
		if perBlock && reply.ReplayState != nil {
			reply.ReplayState.Blocks = append(reply.ReplayState.Blocks, a.state.Blocks[i])
		}
	}
	return reply
}

func (a *Assembler) block(index int, kind BlockType) *partial {
	if n := len(a.order); n > 0 && a.order[n-1].index == index {
		return a.order[n-1]
	}
	p, ok := a.byIndex[index]
	if !ok {
		if a.byIndex == nil {
			a.byIndex = map[int]*partial{}
		}
		p = &partial{index: index, kind: kind}
		a.byIndex[index] = p
		a.order = append(a.order, p)
	}
	return p
}

func (p *partial) extend(arguments bool, text string) {
	if p.closed == nil && arguments == (p.kind == BlockToolCall) {
		p.body.WriteString(text)
	}
}

func (p *partial) assemble() Block {
	switch {
	case p.closed != nil:
		return *p.closed
	case p.kind == BlockToolCall:
		return Block{Type: p.kind, ID: cmp.Or(p.id, "call-"+strconv.Itoa(p.index)), Name: p.name, Arguments: p.body.String()}
	default:
		return Block{Type: p.kind, Text: p.body.String()}
	}
}
