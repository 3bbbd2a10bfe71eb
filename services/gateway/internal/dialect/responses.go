package dialect

import (
	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/openairesponses"
)

// Responses is the dialect of /v1/responses. Its events are numbered, so each response has its own.
type Responses struct {
	openairesponses.Codec
	// Head is what a response says of itself before any attempt has answered.
	Head codec.Head
}

// RequestIDHeader implements Dialect.
func (*Responses) RequestIDHeader() string { return OpenAI{}.RequestIDHeader() }

// KeepAlive implements Dialect.
func (*Responses) KeepAlive() string { return OpenAI{}.KeepAlive() }

// Error implements Dialect.
func (*Responses) Error(p Problem) (int, []byte) { return OpenAI{}.Error(p) }

// ErrorObject returns the problem as the error of a response or an event.
func (d *Responses) ErrorObject(p Problem) []byte {
	_, body := d.Error(p)
	return rawjson.Member(body, "error")
}

// AppendError implements Dialect. OpenAI's SDKs raise the first event, and Codex reads only the second.
func (d *Responses) AppendError(dst []byte, p Problem) []byte {
	failure := d.ErrorObject(p)
	return d.AppendFailed(d.AppendErrorEvent(dst, failure), d.Head, failure)
}
