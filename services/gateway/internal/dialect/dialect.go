// Package dialect reads the requests of OpenAI and Anthropic clients and writes
// replies, streams and errors as those clients expect them. It does no I/O.
package dialect

import (
	"strconv"

	"github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Dialect is the server's side of one vendor's API.
type Dialect interface {
	// Name is the dialect of the routes that get a request's unknown fields.
	Name() llm.Dialect
	// Parse reads a request's body. Its error names the field at fault.
	Parse(body []byte) (Request, error)
	// Reply returns the body of an unstreamed answer.
	Reply(Head, Answer) []byte
	// NewStream starts the events of one attempt.
	NewStream(Head) *Stream
	// KeepAlive returns an event that clients skip.
	KeepAlive() string
	// Error returns the status and body that report a problem.
	Error(Problem) (status int, body []byte)
	// AppendError appends the event that makes a client's SDK raise the problem.
	AppendError(dst []byte, p Problem) []byte
}

// Request is what a client asked for. Its messages hold no provider-private state.
type Request struct {
	llm.Request
	Stream bool
	// StreamUsage asks for token counts in a stream, where they are optional.
	StreamUsage bool
	// Native names something in the request that only a route of the same dialect can honour.
	Native string
}

// Head is what is known of a reply before its content.
type Head struct {
	CallID      string
	Model       string
	Created     int64 // Unix seconds
	StreamUsage bool
}

// Answer is the result of a call that succeeded.
type Answer struct {
	Content []llm.Block
	Finish  llm.FinishKind
	Usage   *llm.Usage // nil if unknown
}

func appendString(dst []byte, s string) []byte {
	// The only error is invalid UTF-8, which is written as U+FFFD.
	dst, _ = jsontext.AppendQuote(dst, s)
	return dst
}

func appendInt(dst []byte, n int) []byte { return strconv.AppendInt(dst, int64(n), 10) }

// marshal encodes one of this package's own structs, which cannot fail.
func marshal(v any) []byte {
	body, _ := json.MarshalWithOption(v, json.DisableHTMLEscape())
	return body
}
