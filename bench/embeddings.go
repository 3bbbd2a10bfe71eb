package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/mock"
)

const dimensions = 1536

// timeEmbeddings asks the mock for the vectors of passages of 10 tokens, directly and through the gateway.
// With longer ones, most of the time would be the mock's.
func timeEmbeddings(w *stopwatch) error {
	w.mock.Script("vectors", mock.Success)
	inputs := make([]string, w.inputs)
	for i := range inputs {
		inputs[i] = strings.Join(passage(10), "")
	}
	for _, format := range []string{"base64", "float"} {
		post := func(baseURL, model string) func() (string, error) {
			body := fmt.Sprintf(`{"model":%q,"dimensions":%d,"encoding_format":%q,"input":["%s"]}`, model, dimensions, format, strings.Join(inputs, `","`))
			return func() (string, error) { return fetch(w.ctx, baseURL+"/embeddings", body) }
		}
		check := func(reply string) error { return checkVectors(reply, inputs) }
		w.time("the mock itself, as "+format, post(w.mock.URL, "vectors"), check)
		w.time("POST /v1/embeddings, as "+format, post(w.server.baseURL(), "openai-chat/vectors"), check)
	}
	return nil
}

func checkVectors(reply string, inputs []string) error {
	var got struct{ Data []struct{ Embedding vector } }
	if err := json.Unmarshal([]byte(reply), &got); err != nil {
		return err
	}
	if !slices.EqualFunc(got.Data, inputs, func(item struct{ Embedding vector }, input string) bool {
		return slices.Equal(item.Embedding, mock.Vector(input, dimensions))
	}) {
		return errors.New("the vectors are not those of the inputs")
	}
	return nil
}

// vector is a list of numbers in JSON, or their bytes in base64.
type vector []float32

func (v *vector) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]float32)(v))
	}
	var raw []byte
	err := json.Unmarshal(data, &raw)
	*v = make(vector, len(raw)/4)
	_, decodeErr := binary.Decode(raw, binary.LittleEndian, []float32(*v))
	return errors.Join(err, decodeErr)
}
