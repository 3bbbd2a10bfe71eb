package llm

import (
	"strconv"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/money"
)

// ChunkType says which of a Chunk's fields are in use.
type ChunkType string

// The chunk types.
const (
	ChunkBlockStart     ChunkType = "block-start"
	ChunkTextDelta      ChunkType = "text-delta"
	ChunkReasoningDelta ChunkType = "reasoning-delta"
	ChunkToolCallDelta  ChunkType = "tool-call-delta"
	ChunkBlockEnd       ChunkType = "block-end"
	// ChunkNativeDelta and ChunkNativeEvent pass on what only their own dialect knows, in a block and outside any.
	// The Assembler skips them: a block-end or the finish has what they amount to.
	ChunkNativeDelta ChunkType = "native-delta"
	ChunkNativeEvent ChunkType = "native-event"
	ChunkUsage       ChunkType = "usage"
	ChunkFinish      ChunkType = "finish"
)

// Chunk is one step of a streamed reply.
type Chunk struct {
	Type  ChunkType `json:"type"`
	Index int       `json:"index,omitempty"` // which block; not on native-event, usage and finish

	BlockType      BlockType `json:"blockType,omitempty"`      // block-start
	Refusal        bool      `json:"refusal,omitempty"`        // block-start
	Text           string    `json:"text,omitempty"`           // text-delta, reasoning-delta
	ID             string    `json:"id,omitempty"`             // tool-call-delta
	Name           string    `json:"name,omitempty"`           // tool-call-delta
	ArgumentsDelta string    `json:"argumentsDelta,omitempty"` // tool-call-delta
	Block          *Block    `json:"block,omitempty"`          // block-end: the whole block
	Usage          *Usage    `json:"usage,omitempty"`          // usage

	Reason      *Finish      `json:"reason,omitempty"`      // finish
	ReplayState *ReplayState `json:"replayState,omitempty"` // finish; on a block-end, that block's alone

	Native   *Native   `json:"native,omitempty"`   // native-delta, native-event; on a block-start, what is known of the block's
	Response *Response `json:"response,omitempty"` // finish; on the first chunk, what is known by then

	money.Cost // finish
}

// Usage counts an attempt's tokens. InputTokens leaves out both cache counts;
// OutputTokens includes ReasoningTokens.
type Usage struct {
	InputTokens      int `json:"inputTokens"`
	OutputTokens     int `json:"outputTokens"`
	CacheReadTokens  int `json:"cacheReadTokens,omitempty"`
	CacheWriteTokens int `json:"cacheWriteTokens,omitempty"`
	ReasoningTokens  int `json:"reasoningTokens,omitempty"`
}

// PromptTokens returns the size of the whole prompt, cached or not.
func (u Usage) PromptTokens() int {
	return u.InputTokens + u.CacheReadTokens + u.CacheWriteTokens
}

// Add returns the sum of two counts.
func (u Usage) Add(v Usage) Usage {
	return Usage{
		InputTokens:      u.InputTokens + v.InputTokens,
		OutputTokens:     u.OutputTokens + v.OutputTokens,
		CacheReadTokens:  u.CacheReadTokens + v.CacheReadTokens,
		CacheWriteTokens: u.CacheWriteTokens + v.CacheWriteTokens,
		ReasoningTokens:  u.ReasoningTokens + v.ReasoningTokens,
	}
}

// FinishKind says how an attempt ended.
type FinishKind string

// The finish kinds.
const (
	FinishStop      FinishKind = "stop"
	FinishToolCalls FinishKind = "tool-calls"
	FinishMaxTokens FinishKind = "max-tokens"
	// FinishPaused is an answer that the provider broke off. Calling again, with no new message, continues it.
	FinishPaused  FinishKind = "paused"
	FinishError   FinishKind = "error"
	FinishAborted FinishKind = "aborted"
)

// Finish ends an attempt. Failure is set for FinishError and FinishAborted.
type Finish struct {
	Kind    FinishKind `json:"kind"`
	Failure *Failure   `json:"failure,omitempty"`
	// AllowEmpty says that the route takes this reply for an answer though it has no content.
	AllowEmpty bool `json:"allowEmpty,omitempty"`
}

// Succeeded reports whether the attempt gave an answer.
func (f Finish) Succeeded() bool {
	return f.Kind == FinishStop || f.Kind == FinishToolCalls || f.Kind == FinishMaxTokens || f.Kind == FinishPaused
}

// FailedChunk returns the finish chunk of an attempt that ended in f.
func FailedChunk(f *Failure) Chunk {
	kind := FinishError
	if f.Code == CodeAborted || f.Code == CodeDeadline {
		kind = FinishAborted
	}
	return Chunk{Type: ChunkFinish, Reason: &Finish{Kind: kind, Failure: f}}
}

// MarshalJSON writes the fields that a chunk's type requires even when they are empty.
func (c Chunk) MarshalJSON() ([]byte, error) { return c.AppendJSON(nil) }

// AppendJSON appends the chunk's JSON to dst. Deltas, which are nearly all chunks, allocate nothing.
func (c *Chunk) AppendJSON(dst []byte) ([]byte, error) {
	switch c.Type {
	case ChunkTextDelta, ChunkReasoningDelta:
		dst = appendField(c.appendOpening(dst), `,"text":`, c.Text)
	case ChunkToolCallDelta:
		dst = appendField(c.appendOpening(dst), `,"id":`, c.ID)
		if c.Name != "" {
			dst = appendField(dst, `,"name":`, c.Name)
		}
		dst = appendField(dst, `,"argumentsDelta":`, c.ArgumentsDelta)
	case ChunkBlockStart:
		dst = appendField(c.appendOpening(dst), `,"blockType":`, string(c.BlockType))
		if c.Refusal {
			dst = append(dst, `,"refusal":true`...)
		}
		return c.appendRest(dst)
	case ChunkNativeDelta:
		return c.appendRest(c.appendOpening(dst))
	case ChunkBlockEnd:
		dst = append(c.appendOpening(dst), `,"block":`...)
		if c.Block == nil {
			return append(dst, "null}"...), nil
		}
		dst, err := c.Block.appendJSON(dst)
		if err != nil {
			return nil, err
		}
		return c.appendRest(dst)
	default:
		type fields Chunk
		return appendValue(dst, "", fields(*c))
	}
	return append(dst, '}'), nil
}

// appendRest closes a chunk's object, after the fields that few chunks have.
func (c *Chunk) appendRest(dst []byte) ([]byte, error) {
	if c.ReplayState == nil && c.Native == nil && c.Response == nil {
		return append(dst, '}'), nil
	}
	brace := len(dst)
	dst, err := appendValue(dst, "", struct {
		ReplayState *ReplayState `json:"replayState,omitempty"`
		Native      *Native      `json:"native,omitempty"`
		Response    *Response    `json:"response,omitempty"`
	}{c.ReplayState, c.Native, c.Response})
	if err == nil {
		dst[brace] = ','
	}
	return dst, err
}

// appendValue leaves raw JSON as it is spelled, so that a search of the log finds what it says.
func appendValue(dst []byte, name string, value any) ([]byte, error) {
	text, err := json.MarshalWithOption(value, json.DisableHTMLEscape())
	return append(append(dst, name...), text...), err
}

func (c *Chunk) appendOpening(dst []byte) []byte {
	dst = append(append(append(dst, `{"type":"`...), c.Type...), `","index":`...)
	return strconv.AppendInt(dst, int64(c.Index), 10)
}

func appendField(dst []byte, name, value string) []byte {
	return rawjson.AppendString(append(dst, name...), value)
}

// IsContent reports whether a chunk is part of the reply's blocks.
func (c Chunk) IsContent() bool {
	return c.Reason == nil && c.Type != ChunkUsage && c.Type != ChunkNativeEvent
}
