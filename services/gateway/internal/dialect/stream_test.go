package dialect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/openai/openai-go/v3"
	"github.com/tmaxmax/go-sse"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/llm"
)

var head = Head{CallID: "c", Model: `m"`, Created: 1, StreamUsage: true}

// accumulate has the official SDK put a stream together, or read a whole body, and says what it got.
func accumulate(d Dialect, stream, body []byte) (string, error) {
	var chat openai.ChatCompletionAccumulator
	var claude anthropic.Message
	open := 0
	for e, err := range sse.Read(bytes.NewReader(stream), nil) {
		var chunk openai.ChatCompletionChunk
		var event anthropic.MessageStreamEventUnion
		switch {
		case err != nil || e.Data == "[DONE]":
		case d == OpenAI{}:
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
	if (d == OpenAI{}) {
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
			words = append(words, []string{"a", " é", "世界", "", strings.Repeat("世", maxDelta/2)}[r.IntN(5)])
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
		answer := Answer{reply.Content, reply.Finish.Kind, reply.Usage}
		for _, d := range []Dialect{OpenAI{}, Anthropic{}} {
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
	answer := Answer{
		Content: []llm.Block{llm.Text("<a>\n"), {Type: llm.BlockToolCall, ID: "1", Name: "f", Arguments: `{"cut`}, {Type: llm.BlockToolCall, ID: "2", Name: "g"}},
		Finish:  llm.FinishToolCalls, Usage: &llm.Usage{InputTokens: 1, OutputTokens: 2, CacheReadTokens: 4, CacheWriteTokens: 8},
	}
	for d, want := range map[Dialect]string{
		OpenAI{}:    "m\" tool_calls 13 4 2 15 <a>\n\n1 f {\"cut\n2 g \n",
		Anthropic{}: "m\" tool_use 1 4 8 2\ntext <a>\n\ntool_use 1f{\"INVALID_JSON\":\"{\\\"cut\"}\ntool_use 2g{}\n",
	} {
		if got, err := accumulate(d, nil, d.Reply(head, answer)); got != want || err != nil {
			t.Errorf("%s: got %q (%v), want %q", d.Name(), got, err, want)
		}
	}
}

func TestNothingIsWrittenBeforeContentAndCutOffCallsStayUnsent(t *testing.T) {
	for _, d := range []Dialect{OpenAI{}, Anthropic{}} {
		s := d.NewStream(head)
		if got := s.Append(nil, []llm.Chunk{{Type: llm.ChunkBlockStart, BlockType: llm.BlockText}, {Type: llm.ChunkTextDelta}}); got != nil {
			t.Errorf("%s wrote %s", d.Name(), got)
		}
		got := s.Append(nil, []llm.Chunk{{Type: llm.ChunkTextDelta, Text: "said"}, {Type: llm.ChunkToolCallDelta, Index: 1, Name: "halfway", ArgumentsDelta: "{"}})
		if got = s.AppendEnd(got, Answer{Finish: llm.FinishMaxTokens}); !bytes.Contains(got, []byte("said")) || bytes.Contains(got, []byte("halfway")) {
			t.Errorf("%s wrote %s", d.Name(), got)
		}
	}
}

func TestErrors(t *testing.T) {
	for failure, want := range map[llm.Failure]string{
		{Code: llm.CodeQuota, Status: 400}:          "429 insufficient_quota insufficient_quota, 402 billing_error",
		{Code: llm.CodeRateLimit}:                   "429 rate_limit_error rate_limit_exceeded, 429 rate_limit_error",
		{Code: llm.CodeServer, Status: 529}:         "503 server_error server, 529 overloaded_error",
		{Code: llm.CodeServer, Status: 200}:         "502 server_error server, 502 api_error",
		{Code: llm.CodeContextWindow}:               "400 invalid_request_error context_length_exceeded, 400 invalid_request_error",
		{Code: llm.CodeInvalidRequest, Status: 413}: "413 invalid_request_error invalid_request, 413 request_too_large",
		{Code: "UNAVAILABLE"}:                       "503 server_error unavailable, 503 api_error",
	} {
		var chat chatError
		var claude claudeError
		chatStatus, chatBody := OpenAI{}.Error(ProblemOf(failure))
		claudeStatus, claudeBody := Anthropic{}.Error(ProblemOf(failure))
		if json.Unmarshal(chatBody, &chat) != nil || json.Unmarshal(claudeBody, &claude) != nil || chat.Error.Failure != failure {
			t.Fatalf("bodies %s and %s", chatBody, claudeBody)
		}
		if got := fmt.Sprintf("%d %s %s, %d %s", chatStatus, chat.Error.Type, chat.Error.Code, claudeStatus, claude.Error.Type); got != want {
			t.Errorf("%+v: got %s, want %s", failure, got, want)
		}
	}
	for _, code := range llm.ProviderCodes() {
		if statuses[code] == nil {
			t.Errorf("%s has no status", code)
		}
	}
	for _, d := range []Dialect{OpenAI{}, Anthropic{}} {
		event := string(d.AppendError(nil, *Refusal(http.StatusForbidden, "a\n\ndata: [DONE]")))
		if strings.Count(event, "\n\n") != 1 || !strings.Contains(event, `"code":"AUTH"`) {
			t.Errorf("%s: %q", d.Name(), event)
		}
	}
}

// BenchmarkStream frames a reply of 500 tokens.
func BenchmarkStream(b *testing.B) {
	chunks := slices.Repeat([]llm.Chunk{{Type: llm.ChunkTextDelta, Text: " a typical token"}}, 500)
	for _, d := range []Dialect{OpenAI{}, Anthropic{}} {
		b.Run(string(d.Name()), func(b *testing.B) {
			var events []byte
			b.ReportAllocs()
			for b.Loop() {
				s := d.NewStream(head)
				events = s.AppendEnd(s.Append(events[:0], chunks), Answer{Finish: llm.FinishStop})
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(chunks)), "ns/token")
		})
	}
}
