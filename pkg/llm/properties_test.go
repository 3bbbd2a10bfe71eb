package llm_test

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/leanovate/gopter"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
)

var (
	anyText = gen.OneGenOf(gen.AnyString(), gen.OneConstOf("", `"\`, "<&>\u2028", "🦊\n"))
	anyKind = gen.OneConstOf(llm.BlockText, llm.BlockReasoning, llm.BlockToolCall)

	// anyBlockChunk draws from so few indexes that repeated starts, second
	// closes, stragglers and missing starts are all common.
	anyBlockChunk = gopter.CombineGens(gen.IntRange(0, 4), gen.IntRange(0, 3), anyKind, anyText).Map(func(v []any) llm.Chunk {
		index, kind, text := v[1].(int), v[2].(llm.BlockType), v[3].(string)
		whole := &llm.Block{Type: kind, Text: text}
		if kind == llm.BlockToolCall {
			whole = new(call("id", "f", text))
		}
		return []llm.Chunk{
			{Type: llm.ChunkBlockStart, Index: index, BlockType: kind},
			{Type: llm.ChunkTextDelta, Index: index, Text: text},
			{Type: llm.ChunkReasoningDelta, Index: index, Text: text},
			{Type: llm.ChunkToolCallDelta, Index: index, ID: "id", Name: string(kind), ArgumentsDelta: text},
			{Type: llm.ChunkBlockEnd, Index: index, Block: whole},
		}[v[0].(int)]
	})
	anyEnding = gen.OneConstOf(
		llm.Chunk{Type: llm.ChunkUsage, Usage: &llm.Usage{InputTokens: 1, CacheReadTokens: 2}},
		llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}, ReplayState: &llm.ReplayState{Issuer: "i", Response: json.RawMessage(`{"a":1}`)}},
		llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishMaxTokens}},
		llm.FailedChunk(&llm.Failure{Code: llm.CodeRateLimit, Message: "m", Status: 429, ProviderRetryAfterMs: 5, RequestID: "r"}),
	)
	anyChunk    = gen.Weighted([]gen.WeightedGen{{Weight: 9, Gen: anyBlockChunk}, {Weight: 1, Gen: anyEnding}})
	blockChunks = few(anyBlockChunk)
)

func few(element gopter.Gen) gopter.Gen {
	return func(p *gopter.GenParameters) *gopter.GenResult { return gen.SliceOf(element)(p.WithSize(16)) }
}

func fold(chunks ...llm.Chunk) *llm.Assembler {
	var a llm.Assembler
	for _, c := range chunks {
		a.Push(c)
	}
	return &a
}

func TestPropertyOneBlockForEachIndexInFirstSeenOrder(t *testing.T) {
	proptest.Check(t, 300, prop.ForAll(func(chunks []llm.Chunk) bool {
		a := fold(chunks...)
		var seen []int
		var want []llm.Block
		for _, c := range chunks {
			if !slices.Contains(seen, c.Index) {
				block, _ := a.Block(c.Index)
				seen, want = append(seen, c.Index), append(want, block)
			}
		}
		return slices.EqualFunc(a.Reply().Content, want, func(x, y llm.Block) bool { return reflect.DeepEqual(x, y) })
	}, blockChunks))
}

func TestPropertyFirstCloseWins(t *testing.T) {
	proptest.Check(t, 300, prop.ForAll(func(chunks []llm.Chunk) bool {
		a, closed := fold(chunks...), map[int]bool{}
		for _, c := range chunks {
			if c.Type == llm.ChunkBlockEnd && !closed[c.Index] {
				closed[c.Index] = true
				if block, _ := a.Block(c.Index); !reflect.DeepEqual(block, *c.Block) {
					return false
				}
			}
		}
		return true
	}, blockChunks))
}

func TestPropertyDeltasNeedNoStart(t *testing.T) {
	proptest.Check(t, 200, prop.ForAll(func(pieces []string) bool {
		a := fold(llm.Chunk{Type: llm.ChunkTextDelta})
		for _, piece := range pieces {
			a.Push(llm.Chunk{Type: llm.ChunkTextDelta, Text: piece})
		}
		return reflect.DeepEqual(a.Reply().Content, []llm.Block{llm.Text(strings.Join(pieces, ""))})
	}, few(anyText)))
}

func TestPropertyAskingChangesNothing(t *testing.T) {
	proptest.Check(t, 300, prop.ForAll(func(chunks []llm.Chunk) bool {
		var asked llm.Assembler
		for _, c := range chunks {
			asked.Push(c)
			if first, second := asked.Reply(), asked.Reply(); !reflect.DeepEqual(first, second) {
				return false
			}
		}
		return reflect.DeepEqual(asked.Reply(), fold(chunks...).Reply())
	}, few(anyChunk)))
}

func TestPropertyNothingFollowsTheFinish(t *testing.T) {
	proptest.Check(t, 300, prop.ForAll(func(chunks []llm.Chunk) bool {
		end := slices.IndexFunc(chunks, func(c llm.Chunk) bool { return c.Type == llm.ChunkFinish })
		if end < 0 {
			return fold(chunks...).Reply().Finish == nil
		}
		return reflect.DeepEqual(fold(chunks...).Reply(), fold(chunks[:end+1]...).Reply())
	}, few(anyChunk)))
}

func TestPropertyChunksSurviveJSON(t *testing.T) {
	proptest.Check(t, 500, prop.ForAll(func(c llm.Chunk) bool {
		data, err := json.Marshal(c)
		var back llm.Chunk
		return err == nil && json.Unmarshal(data, &back) == nil && reflect.DeepEqual(back, c)
	}, anyChunk))
}

func TestPropertyAnySplitGivesTheSameChunks(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		proptest.Check(t, 60, prop.ForAll(func(pieces []string, ending string, cut int, seed uint64) bool {
			stream := strings.ReplaceAll(": hello\n\n"+d.say(pieces...)+d.callWith(`{"é":"🦊"}`)+events(d.usage)+d.finish(), "\n", ending)
			stream = stream[:len(stream)-max(cut, 0)]
			sizes := rand.New(rand.NewPCG(seed, 0))
			return d.readInPieces(t, stream, func() int { return 1 + sizes.IntN(40) }).comparable() == d.read(t, stream).comparable()
		}, few(anyText), gen.OneConstOf("\n", "\r\n", "\r"), gen.IntRange(-100, 100), gen.UInt64()))
	})
}
