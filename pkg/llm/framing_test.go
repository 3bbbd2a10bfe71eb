package llm_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	sdk "github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/openai/openai-go/v3"
	"github.com/tmaxmax/go-sse"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/anthropic"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
)

var (
	chatCodec   codec.Codec = openaichat.Codec{}
	claudeCodec codec.Codec = anthropic.Codec{}
	codecs                  = []codec.Codec{chatCodec, claudeCodec}
)

var head = codec.Head{CallID: "c", Model: `m"`, Created: 1, StreamUsage: true}

// accumulate has the official SDK put a stream together, or read a whole body, and says what it got.
func accumulate(d codec.Codec, stream, body []byte) (string, error) {
	var chat openai.ChatCompletionAccumulator
	var claude sdk.Message
	open := 0
	for e, err := range sse.Read(bytes.NewReader(stream), nil) {
		var chunk openai.ChatCompletionChunk
		var event sdk.MessageStreamEventUnion
		switch {
		case err != nil || e.Data == "[DONE]":
		case d == chatCodec:
			if err = json.Unmarshal([]byte(e.Data), &chunk); err == nil && !chat.AddChunk(chunk) {
				err = fmt.Errorf("refused %s", e.Data)
			}
		default:
			if err = json.Unmarshal([]byte(e.Data), &event); err == nil {
				err = claude.Accumulate(event)
			}
			if open += map[string]int{"content_block_start": 1, "content_block_stop": -1}[e.Type]; open > 1 || e.Type != event.Type {
				err = fmt.Errorf("%d blocks are open at %s %s", open, e.Type, e.Data)
			}
		}
		if err != nil {
			return "", err
		}
	}
	var err error
	var got strings.Builder
	if d == chatCodec {
		if body != nil {
			err = json.Unmarshal(body, &chat.ChatCompletion)
		}
		choice, u := chat.Choices[0], chat.Usage
		fmt.Fprintln(&got, chat.Model, choice.FinishReason, u.PromptTokens, u.PromptTokensDetails.CachedTokens, u.CompletionTokens, u.TotalTokens, choice.Message.Content)
		for _, call := range choice.Message.ToolCalls {
			fmt.Fprintln(&got, call.ID, call.Function.Name, call.Function.Arguments)
		}
		return got.String(), err
	}
	if body != nil {
		err = json.Unmarshal(body, &claude)
	}
	u := claude.Usage
	fmt.Fprintln(&got, claude.Model, claude.StopReason, u.InputTokens, u.CacheReadInputTokens, u.CacheCreationInputTokens, u.OutputTokens)
	for _, b := range claude.Content {
		fmt.Fprintln(&got, b.Type, b.Text+b.Thinking+b.Signature+b.ID+b.Name+string(b.Input))
	}
	return got.String(), err
}

// randomChunks interleaves blocks, with and without their starts, deltas and ends, and with stragglers.
func randomChunks(r *rand.Rand) (chunks []llm.Chunk) {
	var blocks [][]llm.Chunk
	for index := range r.IntN(5) {
		var words []string
		for range r.IntN(4) {
			words = append(words, []string{"a", " é", "世界", "", strings.Repeat("世", codec.MaxDelta/2)}[r.IntN(5)])
		}
		kind := r.IntN(3)
		whole := llm.Block{Type: []llm.BlockType{llm.BlockText, llm.BlockReasoning, llm.BlockToolCall}[kind], Text: strings.Join(words, "")}
		delta := func(text string) llm.Chunk {
			return llm.Chunk{Type: []llm.ChunkType{llm.ChunkTextDelta, llm.ChunkReasoningDelta}[kind], Index: index, Text: text}
		}
		if whole.Type == llm.BlockToolCall {
			words = slices.Concat([]string{`{"k":"`}, words, []string{`"}`})
			whole = llm.Block{Type: whole.Type, ID: fmt.Sprint("id", index), Name: "f", Arguments: strings.Join(words, "")}
			delta = func(text string) llm.Chunk {
				return llm.Chunk{Type: llm.ChunkToolCallDelta, Index: index, ID: whole.ID, Name: "f", ArgumentsDelta: text}
			}
		}
		own := []llm.Chunk{{Type: llm.ChunkBlockStart, Index: index, BlockType: whole.Type}}[:r.IntN(2)]
		ends := r.IntN(4) > 0
		if ends {
			words = words[:r.IntN(len(words)+1)]
		}
		for _, word := range words {
			own = append(own, delta(word))
		}
		if ends {
			own = append(own, llm.Chunk{Type: llm.ChunkBlockEnd, Index: index, Block: &whole}, delta("straggler"))
		}
		blocks = append(blocks, own)
	}
	for len(blocks) > 0 {
		i := r.IntN(len(blocks))
		if len(blocks[i]) == 0 {
			blocks = slices.Delete(blocks, i, i+1)
			continue
		}
		chunks, blocks[i] = append(chunks, blocks[i][0]), blocks[i][1:]
	}
	usage := &llm.Usage{InputTokens: 1, OutputTokens: 2, CacheReadTokens: 4, CacheWriteTokens: 8}
	return append(chunks, llm.Chunk{Type: llm.ChunkUsage, Usage: usage}, llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}})
}

func TestEveryDeliveryGivesTheAssemblersAnswer(t *testing.T) {
	proptest.Check(t, 100, prop.ForAll(func(seed uint64) string {
		chunks := randomChunks(rand.New(rand.NewPCG(seed, 0)))
		var assembler llm.Assembler
		for _, c := range chunks {
			assembler.Push(c)
		}
		reply := assembler.Reply()
		answer := codec.Answer{Content: reply.Content, Finish: reply.Finish.Kind, Usage: reply.Usage}
		for _, d := range codecs {
			want, err := accumulate(d, nil, d.Reply(head, answer))
			live := d.NewStream(head)
			for _, stream := range [][]byte{live.AppendEnd(live.Append(nil, chunks), answer), d.NewStream(head).AppendWhole(nil, answer)} {
				if got, streamErr := accumulate(d, stream, nil); got != want || err != nil || streamErr != nil {
					return fmt.Sprintf("%s: got %.300q (%v), want %.300q (%v)", d.Name(), got, streamErr, want, err)
				}
			}
		}
		return ""
	}, gen.UInt64()))
}

func TestReply(t *testing.T) {
	answer := codec.Answer{
		Content: []llm.Block{llm.Text("<a>\n"), {Type: llm.BlockToolCall, ID: "1", Name: "f", Arguments: `{"cut`}, {Type: llm.BlockToolCall, ID: "2", Name: "g"}},
		Finish:  llm.FinishToolCalls, Usage: &llm.Usage{InputTokens: 1, OutputTokens: 2, CacheReadTokens: 4, CacheWriteTokens: 8},
	}
	for d, want := range map[codec.Codec]string{
		chatCodec:   "m\" tool_calls 13 4 2 15 <a>\n\n1 f {\"cut\n2 g \n",
		claudeCodec: "m\" tool_use 1 4 8 2\ntext <a>\n\ntool_use 1f{\"INVALID_JSON\":\"{\\\"cut\"}\ntool_use 2g{}\n",
	} {
		if got, err := accumulate(d, nil, d.Reply(head, answer)); got != want || err != nil {
			t.Errorf("%s: got %q (%v), want %q", d.Name(), got, err, want)
		}
	}
}

func TestNothingIsWrittenBeforeContentAndCutOffCallsStayUnsent(t *testing.T) {
	for _, d := range codecs {
		s := d.NewStream(head)
		if got := s.Append(nil, []llm.Chunk{{Type: llm.ChunkBlockStart, BlockType: llm.BlockText}, {Type: llm.ChunkTextDelta}}); got != nil {
			t.Errorf("%s wrote %s", d.Name(), got)
		}
		got := s.Append(nil, []llm.Chunk{{Type: llm.ChunkTextDelta, Text: "said"}, {Type: llm.ChunkToolCallDelta, Index: 1, Name: "halfway", ArgumentsDelta: "{"}})
		if got = s.AppendEnd(got, codec.Answer{Finish: llm.FinishMaxTokens}); !bytes.Contains(got, []byte("said")) || bytes.Contains(got, []byte("halfway")) {
			t.Errorf("%s wrote %s", d.Name(), got)
		}
	}
}

// BenchmarkStream frames a reply of 500 tokens.
func BenchmarkStream(b *testing.B) {
	chunks := slices.Repeat([]llm.Chunk{{Type: llm.ChunkTextDelta, Text: " a typical token"}}, 500)
	for _, d := range codecs {
		b.Run(string(d.Name()), func(b *testing.B) {
			var events []byte
			b.ReportAllocs()
			for b.Loop() {
				s := d.NewStream(head)
				events = s.AppendEnd(s.Append(events[:0], chunks), codec.Answer{Finish: llm.FinishStop})
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(chunks)), "ns/token")
		})
	}
}
