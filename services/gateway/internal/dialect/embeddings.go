package dialect

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// maxInputs is above OpenAI's own limit of 2,048, since other servers take more.
	maxInputs = 10_000
	// maxEmbeddingFields stands in for CheckItems, which would count token ids, though they are never decoded.
	maxEmbeddingFields = 1000
)

var errInput = errors.New("want a string, an array of token ids, or an array of either")

// EmbeddingRequest is the body of POST /v1/embeddings.
type EmbeddingRequest struct {
	llm.Request
	Base64 bool
}

// ParseEmbeddings reads a request, and keeps no part of its body.
func ParseEmbeddings(body []byte) (req EmbeddingRequest, err error) {
	fields := 0
	for range rawjson.Members(body) {
		fields++
	}
	if fields > maxEmbeddingFields {
		return req, fmt.Errorf("the request has more than the limit of %d fields", maxEmbeddingFields)
	}
	f := codec.ReadBody(body)
	req.Options.Embed = &llm.EmbedOptions{}
	f.Take("model", &req.Model)
	if f.Take("dimensions", &req.Options.Embed.Dimensions) && req.Options.Embed.Dimensions < 1 {
		f.Check("dimensions", errors.New("want a number above 0"))
	}
	// The provider gets this field too, and may answer in either encoding.
	req.Base64 = f.Peek("encoding_format") == "base64"
	if f.Has("encoding_format") && !req.Base64 && f.Peek("encoding_format") != "float" {
		f.Check("encoding_format", errors.New("want float or base64"))
	}
	if f.Err == nil {
		inputs, err := readInputs(f.Rest.Take("input"))
		f.Check("input", err)
		req.Messages = []llm.Message{llm.User(inputs...)}
	}
	parsed, err := f.Finish(codec.Request{Request: req.Request}, llm.OpenAIChat, nil)
	req.Request = parsed.Request
	return req, err
}

func readInputs(input []byte) (blocks []llm.Block, err error) {
	items := rawjson.Items(input)
	if rawjson.Is(input, '"') || isTokenIDs(input) {
		items = func(yield func([]byte) bool) { yield(input) }
	}
	for item := range items {
		switch {
		case len(blocks) == maxInputs:
			return nil, fmt.Errorf("more than the limit of %d inputs", maxInputs)
		case rawjson.Is(item, '"'):
			blocks = append(blocks, llm.Text(rawjson.String(item)))
		case isTokenIDs(item):
			blocks = append(blocks, codec.TokensBlock(item))
		default:
			return nil, errInput
		}
	}
	if blocks == nil {
		return nil, errInput
	}
	return blocks, nil
}

func isTokenIDs(value []byte) (found bool) {
	for item := range rawjson.Items(value) {
		if item[0] < '0' || item[0] > '9' {
			return false
		}
		found = true
	}
	return found
}

// EmbeddingsReply returns the body that holds an answer's vectors. model stands in if the provider named none.
func EmbeddingsReply(answer codec.Answer, model string, base64 bool) []byte {
	data := []byte{'['}
	for i, b := range answer.Content {
		if i > 0 {
			data = append(data, ',')
		}
		data = fmt.Appendf(data, `{"object":"embedding","index":%d,"embedding":`, i)
		if base64 {
			data = rawjson.AppendString(data, b.Data)
		} else {
			data = appendVector(data, b.Vector())
		}
		data = append(data, '}')
	}
	var tokens int
	if answer.Usage != nil {
		tokens = answer.Usage.InputTokens
	}
	usage := fmt.Appendf(nil, `{"prompt_tokens":%d,"total_tokens":%[1]d}`, tokens)
	body := rawjson.Parse(inOpenAIDialect(answer.Response.Native))
	body.Set("object", []byte(`"list"`))
	body.Set("data", append(data, ']'))
	body.Set("model", rawjson.Quote(cmp.Or(answer.Response.Model, model)))
	body.Set("usage", rawjson.Overlay(usage, inOpenAIDialect(answer.Response.Usage)))
	return body.JSON()
}

func inOpenAIDialect(n llm.Native) json.RawMessage {
	if n.Dialect == llm.OpenAIResponses {
		return []byte(n.JSON)
	}
	return n.In(llm.OpenAIChat)
}

func appendVector(dst []byte, vector []float32) []byte {
	dst = append(dst, '[')
	for i, x := range vector {
		if i > 0 {
			dst = append(dst, ',')
		}
		if wide := float64(x); math.IsNaN(wide) || math.IsInf(wide, 0) {
			dst = append(dst, "null"...) // JSON has no such numbers
		} else {
			dst = strconv.AppendFloat(dst, wide, 'g', -1, 32)
		}
	}
	return append(dst, ']')
}
