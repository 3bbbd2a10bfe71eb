package wire

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Embedder is how a dialect asks for vectors.
type Embedder struct {
	Encode func(t *Translation, inputs []llm.Block) (Call, error)
	// Decode reads the whole response, which is a valid JSON object.
	Decode func(body []byte) (Embeddings, error)
}

// Embeddings is a provider's answer to an Embedder.
type Embeddings struct {
	Blocks   []llm.Block // in the order of the inputs
	Model    string
	Usage    *llm.Usage
	RawUsage []byte
	Rest     []byte // the other members of the response
}

// prepareEmbedding is Prepare for a request with Options.Embed.
func (a *Adapter) prepareEmbedding(req llm.Request) llm.Prepared {
	t := a.newTranslation(req)
	out, inputs, err := a.translateEmbedding(t)
	if err != nil {
		out.failure, t.changes = a.refusal(err), nil
	}
	return llm.Prepared{Changes: t.changes, Body: out.body, Failure: out.failure, Stream: func(ctx context.Context) iter.Seq[llm.Chunk] {
		return func(yield func(llm.Chunk) bool) {
			var got Embeddings
			reply, out := &Reply{yield: yield, dialect: a.dialect.Name, opened: true, meter: a.newMeter(t.Model)}, out
			out.whole = func(body []byte) (err error) {
				if got, err = a.dialect.Embedder.Decode(body); err != nil {
					return err
				}
				return got.check(inputs)
			}
			failure := a.attempt(ctx, &out, reply)
			reply.usage, reply.rawUsage = got.Usage, got.RawUsage
			reply.Spend(len(got.Rest) + len(got.RawUsage))
			for _, b := range got.Blocks {
				reply.Spend(2*chunkCost + len(b.Data))
			}
			if failure = cmp.Or(failure, reply.checkSize()); failure != nil {
				reply.finishWith(llm.FailedChunk(failure))
				return
			}
			for i := range got.Blocks {
				reply.emit(llm.Chunk{Type: llm.ChunkBlockStart, Index: i, BlockType: llm.BlockEmbedding})
				reply.emit(llm.Chunk{Type: llm.ChunkBlockEnd, Index: i, Block: &got.Blocks[i]})
			}
			reply.Response.Model, reply.describe = got.Model, func() []byte { return got.Rest }
			reply.finishWith(llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}})
		}
	}}
}

func (a *Adapter) translateEmbedding(t *Translation) (out outgoing, inputs int, err error) {
	if a.dialect.Embedder == nil {
		return out, 0, llm.Unsupported("embeddings", "the %s dialect has none: name a route of an OpenAI dialect or of gemini", a.dialect.Name)
	}
	if err := a.check(t.Request); err != nil {
		return out, 0, err
	}
	blocks := t.Messages[len(t.Messages)-1].Content
	call, err := a.dialect.Embedder.Encode(t, blocks)
	if err != nil {
		return out, 0, err
	}
	return outgoing{url: a.url(call), header: acceptingJSON(a.header), body: rawjson.Marshal(call.Body)}, len(blocks), nil
}

func (e Embeddings) check(inputs int) error {
	switch unreadable := slices.IndexFunc(e.Blocks, func(b llm.Block) bool { return len(b.Vector()) == 0 }); {
	case len(e.Blocks) == 0:
		return llm.Failf(llm.CodeEmptyResponse, "the provider sent no vector")
	case len(e.Blocks) != inputs:
		return llm.Failf(llm.CodeMalformed, "the provider sent %d vectors for %d inputs", len(e.Blocks), inputs)
	case unreadable >= 0:
		return llm.Failf(llm.CodeMalformed, "the provider sent no readable vector for input %d", unreadable)
	default:
		return nil
	}
}

// EmbedsOnlyText returns the refusal of an input that is anything else.
func EmbedsOnlyText(b llm.Block) error {
	if _, isTokens := codec.InputTokens(b); isTokens {
		return llm.Unsupported("input", "token ids mean nothing to this provider: send text (in LangChain, set check_embedding_ctx_length=False)")
	}
	return llm.Unsupported("input", "a block of type %q cannot be embedded", b.Type)
}

// DropOpenAIFields records the fields of OpenAI's embeddings request that another provider does not get.
func (t *Translation) DropOpenAIFields() {
	fields := rawjson.Parse(t.Options.Extra[llm.OpenAIChat]).Without("encoding_format") // the client still gets what it asked for
	t.dropMembers("options.extra", llm.OpenAIChat, fields.JSON())
}
