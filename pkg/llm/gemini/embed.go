package gemini

import (
	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

var embedder = &wire.Embedder{Encode: encodeEmbedding, Decode: decodeEmbeddings}

type embedRequest struct {
	Model   string `json:"model"`
	Content struct {
		Parts [1]struct {
			Text string `json:"text"`
		} `json:"parts"`
	} `json:"content"`
	Dimensions int `json:"outputDimensionality,omitempty"`
}

func encodeEmbedding(t *wire.Translation, inputs []llm.Block) (wire.Call, error) {
	if onVertex(t.Base) {
		return wire.Call{}, llm.Unsupported("embeddings", "they are served on the Gemini API, and not on Vertex AI")
	}
	path, err := wire.ModelPath(t.Model, "batchEmbedContents")
	if err != nil {
		return wire.Call{}, err
	}
	t.DropOpenAIFields()
	var body struct {
		Requests []json.RawMessage `json:"requests"`
	}
	for _, b := range inputs {
		if b.Type != llm.BlockText {
			return wire.Call{}, wire.EmbedsOnlyText(b)
		}
		one := embedRequest{Model: resourceName(path), Dimensions: t.Options.Embed.Dimensions}
		one.Content.Parts[0].Text = b.Text
		// Fields such as taskType belong to each request of the batch.
		body.Requests = append(body.Requests, rawjson.Overlay(t.Options.Extra[llm.Gemini], rawjson.Marshal(one)))
	}
	return wire.Call{Path: path, Body: body}, nil
}

func decodeEmbeddings(body []byte) (e wire.Embeddings, err error) {
	var response struct {
		Embeddings []struct {
			Values []float32 `json:"values"`
		} `json:"embeddings"`
		Usage json.RawMessage `json:"usageMetadata"`
	}
	err = json.Unmarshal(body, &response)
	for _, embedding := range response.Embeddings {
		e.Blocks = append(e.Blocks, llm.Embedding(embedding.Values))
	}
	if tokens := wire.Read[wire.Count](rawjson.Member(response.Usage, "promptTokenCount")).Int(); tokens > 0 {
		e.Usage, e.RawUsage = &llm.Usage{InputTokens: tokens}, response.Usage
	}
	return e, err
}
