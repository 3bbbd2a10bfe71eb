package llm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/money"
)

// Assembler folds one attempt's chunks into a reply. Blocks keep the order in
// which they were first seen, a delta needs no block-start, and the first close
// of a block wins: whatever follows it is ignored, as is whatever follows the
// finish. The zero value is ready to use.
type Assembler struct {
	order    []*partial
	byIndex  map[int]*partial
	usage    *Usage
	finish   *Finish
	state    *ReplayState
	response *Response
	cost     money.Cost
}

type partial struct {
	index    int
	kind     BlockType
	id, name string
	body     strings.Builder // text, or a call's arguments
	refusal  bool
	native   Native
	closed   *Block
}

// Reply is what an attempt's chunks amount to.
type Reply struct {
	Content     []Block
	Usage       *Usage  // nil when the provider gave none
	Finish      *Finish // nil until the finish chunk: an unfinished reply is never a stop
	ReplayState *ReplayState
	Response    *Response // nil when the provider said nothing of its reply
	Cost        money.Cost
}

// Failure returns why the reply is no answer, or nil if it is one. It is the only rule of success.
// A reply that was cut off or paused, or whose route allows it, may be empty; any other needs content.
func (r Reply) Failure() *Failure {
	switch finish := r.Finish; {
	case finish == nil:
		return Failf(CodeTransport, "the reply ended before its finish")
	case finish.Failure != nil:
		return finish.Failure
	case !finish.Succeeded():
		return Failf(CodeMalformed, "the attempt finished as %.40q and gave no failure", finish.Kind)
	case finish.Kind == FinishMaxTokens, finish.Kind == FinishPaused, finish.AllowEmpty, slices.ContainsFunc(r.Content, Block.hasContent):
		return nil
	default:
		return Failf(CodeEmptyResponse, "the model stopped without any content")
	}
}

func (b Block) hasContent() bool {
	return b.Text != "" || b.Type != BlockText && b.Type != BlockReasoning
}

// Push folds in the next chunks.
func (a *Assembler) Push(chunks ...Chunk) {
	for len(chunks) > 0 && a.finish == nil {
		chunks = chunks[a.push(chunks):]
	}
}

// push folds in at least one chunk, and returns how many.
func (a *Assembler) push(chunks []Chunk) int {
	switch c := &chunks[0]; c.Type {
	case ChunkBlockStart:
		p := a.block(c.Index, c.BlockType)
		p.refusal = c.Refusal
		if c.Native != nil {
			p.native = *c.Native
		}
	case ChunkTextDelta:
		return a.block(c.Index, BlockText).extendText(chunks)
	case ChunkReasoningDelta:
		return a.block(c.Index, BlockReasoning).extendText(chunks)
	case ChunkToolCallDelta:
		p := a.block(c.Index, BlockToolCall)
		p.id, p.name = cmp.Or(c.ID, p.id), cmp.Or(c.Name, p.name)
		if p.closed == nil && p.kind == BlockToolCall {
			p.body.WriteString(c.ArgumentsDelta)
		}
	case ChunkBlockEnd:
		if c.Block == nil {
			break
		}
		if p := a.block(c.Index, c.Block.Type); p.closed == nil {
			p.closed = c.Block
			p.body.Reset()
		}
	case ChunkUsage:
		a.usage = c.Usage
	case ChunkFinish:
		a.finish, a.state, a.response, a.cost = c.Reason, c.ReplayState, c.Response, c.Cost
	}
	return 1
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
	reply := Reply{Content: make([]Block, 0, len(a.order)), Usage: a.usage, Finish: a.finish, Response: a.response, Cost: a.cost}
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

// extendText takes the deltas that continue the first, with room made once, and returns how many there are.
func (p *partial) extendText(chunks []Chunk) int {
	count, size := 0, 0
	for ; count < len(chunks) && chunks[count].Type == chunks[0].Type && chunks[count].Index == p.index; count++ {
		size += len(chunks[count].Text)
	}
	if p.closed == nil && p.kind != BlockToolCall {
		p.body.Grow(size)
		for i := range count {
			p.body.WriteString(chunks[i].Text)
		}
	}
	return count
}

func (p *partial) assemble() Block {
	switch {
	case p.closed != nil:
		return *p.closed
	case p.kind == BlockToolCall:
		return Block{Type: p.kind, ID: cmp.Or(p.id, "call-"+strconv.Itoa(p.index)), Name: p.name, Arguments: p.body.String(), Native: p.native}
	default:
		return Block{Type: p.kind, Text: p.body.String(), Refusal: p.refusal, Native: p.native}
	}
}
