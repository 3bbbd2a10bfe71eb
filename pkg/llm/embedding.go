package llm

import (
	"encoding/base64"
	"encoding/binary"
	"math"
)

// EmbedOptions make a call ask for vectors in the place of a reply: an embedding block for each block of its last message.
// Nothing else of the request is sent but its model and Options.Extra, and the call adds nothing to its session's history.
type EmbedOptions struct {
	// Dimensions shortens the vectors, where the model can.
	Dimensions int `json:"dimensions,omitempty"`
}

const float32Bytes = 4

// Embedding returns the block of a vector.
func Embedding(vector []float32) Block {
	data := make([]byte, 0, len(vector)*float32Bytes)
	for _, x := range vector {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	return Block{Type: BlockEmbedding, Data: base64.StdEncoding.EncodeToString(data)}
}

// Vector returns the numbers of an embedding block. It is nil for any other block, and for one that is damaged.
func (b Block) Vector() []float32 {
	data, err := base64.StdEncoding.DecodeString(b.Data)
	if b.Type != BlockEmbedding || err != nil || len(data)%float32Bytes != 0 {
		return nil
	}
	vector := make([]float32, len(data)/float32Bytes)
	for i := range vector {
		vector[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[i*float32Bytes:]))
	}
	return vector
}
