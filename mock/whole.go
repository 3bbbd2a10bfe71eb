package mock

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"unicode"
)

// The vectors of a request that gives no size, and the most that one may ask for.
const (
	defaultDimensions = 64
	maxDimensions     = 8192
)

func (x *exchange) count() {
	x.facts.InputTokens = tokens(x.facts.BodyBytes)
	format := map[Dialect]string{
		Anthropic: `{"input_tokens":%d}`, OpenAIResponses: `{"object":"response.input_tokens","input_tokens":%d}`, Gemini: `{"totalTokens":%d}`,
	}[x.facts.Dialect]
	x.sendWhole(http.StatusOK, "application/json", fmt.Sprintf(format, x.facts.InputTokens))
}

// embedCall is what the mock needs to know of a request for vectors.
type embedCall struct {
	inputs     []string
	dimensions int
	base64     bool
}

func readEmbedCall(body []byte) (c embedCall, err error) {
	var request struct {
		Input      json.RawMessage
		Dimensions int
		Encoding   string `json:"encoding_format"`
		Requests   []struct {
			Content              struct{ Parts []struct{ Text string } }
			OutputDimensionality int
		}
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return c, err
	}
	c = embedCall{dimensions: request.Dimensions, base64: request.Encoding == "base64"}
	var items []json.RawMessage
	if json.Unmarshal(request.Input, &items) != nil || len(items) > 0 && unicode.IsDigit(rune(items[0][0])) {
		items = []json.RawMessage{request.Input} // one string, or one list of token ids
	}
	for _, item := range items {
		text := string(item) // token ids are embedded as words
		if _ = json.Unmarshal(item, &text); len(item) > 0 {
			c.inputs = append(c.inputs, text)
		}
	}
	for _, one := range request.Requests {
		var text string
		for _, part := range one.Content.Parts {
			text += part.Text
		}
		c.inputs, c.dimensions = append(c.inputs, text), one.OutputDimensionality
	}
	c.dimensions = cmp.Or(c.dimensions, defaultDimensions)
	if len(c.inputs) == 0 || c.dimensions < 0 || c.dimensions > maxDimensions {
		return c, errors.New("want at least one input, and at most 8192 dimensions")
	}
	return c, nil
}

// Vector returns the mock's embedding of a text. It has length 1, and texts that share words lie close together.
func Vector(text string, dimensions int) []float32 {
	sums := make([]float64, dimensions)
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	if len(words) == 0 {
		words = []string{text}
	}
	for _, word := range words {
		h := fnv.New64a()
		h.Write([]byte(word))
		dice := rand.New(rand.NewPCG(h.Sum64(), 0))
		for i := range sums {
			sums[i] += dice.Float64() - 0.5
		}
	}
	var squares float64
	for _, sum := range sums {
		squares += sum * sum
	}
	vector := make([]float32, dimensions)
	for i, sum := range sums {
		vector[i] = float32(sum / math.Sqrt(squares))
	}
	return vector
}

// embed acts out, on a body that is no stream, the behaviours that begin with a 200.
func (x *exchange) embed() {
	step := x.step
	body := x.embeddingsBody()
	switch {
	case step.is(EmptyBody, StreamEOF, StreamDisconnect, Stall, KeepaliveOnly):
		body = ""
	case step.is(PartialDisconnect, PartialEOF):
		body = body[:strings.LastIndexByte(body[:len(body)/2], '"')]
	case step.is(MalformedJSON):
		body = `{"data":[}`
	case step.is(MalformedEvent):
		body = `{"data":"not a list","embeddings":"not a list"}`
	case step.is(InStreamError):
		body = x.dialect.errorBody(x.dialect.faults[ServerError.Behaviour], x.facts.ID)
	}
	x.sendHeaders(http.StatusOK, "application/json")
	x.flush()
	x.split = step.is(SplitBytes)
	x.write([]byte(body))
	for step.is(KeepaliveOnly) && !x.broken {
		x.write([]byte("\n"))
		x.pause(cmp.Or(step.Pace, x.server.config.Pace))
	}
	switch {
	case step.is(StreamDisconnect, PartialDisconnect):
		x.drop(false)
	case step.is(Stall):
		x.await(nil)
	}
}

func (x *exchange) embeddingsBody() string {
	var items []string
	for i, text := range x.embedCall.inputs {
		vector := Vector(text, x.embedCall.dimensions)
		encoded, _ := json.Marshal(vector) // its numbers are finite
		if x.embedCall.base64 {
			packed, _ := binary.Append(nil, binary.LittleEndian, vector) // they have a fixed size
			encoded = []byte(quote(base64.StdEncoding.EncodeToString(packed)))
		}
		switch {
		case x.step.is(Empty):
		case x.facts.Dialect == Gemini:
			items = append(items, fmt.Sprintf(`{"values":%s}`, encoded))
		default:
			items = append(items, fmt.Sprintf(`{"object":"embedding","index":%d,"embedding":%s}`, i, encoded))
		}
	}
	list, used := strings.Join(items, ","), x.facts.InputTokens
	if x.facts.Dialect == Gemini {
		return fmt.Sprintf(`{"embeddings":[%s],"usageMetadata":{"promptTokenCount":%d}}`, list, used)
	}
	return fmt.Sprintf(`{"object":"list","data":[%s],"model":%s,"usage":{"prompt_tokens":%d,"total_tokens":%[3]d}}`, list, quote(x.facts.Model), used)
}
