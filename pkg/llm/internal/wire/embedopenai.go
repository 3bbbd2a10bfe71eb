package wire

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// OpenAIEmbedder is the Embedder of both OpenAI dialects. Its further fields are the Options.Extra of openai-chat.
var OpenAIEmbedder = &Embedder{Encode: encodeOpenAIEmbedding, Decode: decodeOpenAIEmbeddings}

func encodeOpenAIEmbedding(t *Translation, inputs []llm.Block) (Call, error) {
	var items [][]byte
	for _, b := range inputs {
		switch tokens, isTokens := codec.InputTokens(b); {
		case isTokens:
			items = append(items, tokens)
		case b.Type == llm.BlockText:
			items = append(items, rawjson.Quote(b.Text))
		default:
			return Call{}, EmbedsOnlyText(b)
		}
	}
	body := rawjson.Marshal(struct {
		Model      string      `json:"model,omitempty"`
		Input      llm.RawJSON `json:"input"`
		Dimensions int         `json:"dimensions,omitempty"`
	}{t.Model, llm.RawJSON(rawjson.Array(items...)), t.Options.Embed.Dimensions})
	var err error
	if extra := t.Options.Extra[llm.OpenAIChat]; rawjson.Present(extra) {
		body, err = withExtra(body, extra, Dialect{Name: llm.OpenAIChat, Reserved: []string{"model", "input"}})
	}
	return Call{Path: "/embeddings", Body: body}, err
}

func decodeOpenAIEmbeddings(body []byte) (e Embeddings, err error) {
	rest := rawjson.Parse(body).Without("object")
	data := rest.Take("data")
	e.Model, e.RawUsage = rawjson.String(rest.Take("model")), rest.Take("usage")
	e.Rest = rest.JSONOrNil()
	counts := Read[struct {
		Prompt Count `json:"prompt_tokens"`
		Total  Count `json:"total_tokens"`
	}](e.RawUsage)
	if tokens := max(counts.Prompt, counts.Total).Int(); tokens > 0 {
		e.Usage = &llm.Usage{InputTokens: tokens}
	}
	var items []openAIEmbedding
	if err := json.Unmarshal(data, &items); err != nil {
		return e, errors.New("data is not a list of embeddings")
	}
	// Some servers give no index, or 0 for all. Their order then stands.
	numbered := slices.ContainsFunc(items, func(item openAIEmbedding) bool { return item.Index != 0 })
	e.Blocks = make([]llm.Block, len(items))
	for i, item := range items {
		if numbered {
			i = item.Index
		}
		if i < 0 || i >= len(items) {
			return e, fmt.Errorf("an embedding has the index %d", i)
		}
		if rawjson.Is(item.Embedding, '"') {
			e.Blocks[i] = llm.Block{Type: llm.BlockEmbedding, Data: rawjson.String(item.Embedding)}
			continue
		}
		var vector []float32
		if json.Unmarshal(item.Embedding, &vector) == nil { // check reports one that is missing
			e.Blocks[i] = llm.Embedding(vector)
		}
	}
	return e, nil
}

type openAIEmbedding struct {
	Index     int             `json:"index"`
	Embedding json.RawMessage `json:"embedding"` // numbers, or base64
}
