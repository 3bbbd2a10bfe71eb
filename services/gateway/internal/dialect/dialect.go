// Package dialect is the server's side of OpenAI's and Anthropic's APIs: each
// dialect's codec from pkg/llm, with the errors and keep-alives that its clients expect. It does no I/O.
package dialect

import "github.com/llmbus/llmbus/internal/codec"

// Dialect is the server's side of one vendor's API.
type Dialect interface {
	codec.Codec
	// KeepAlive returns an event that clients skip.
	KeepAlive() string
	// RequestIDHeader is where the dialect's SDKs look for the provider's id of a request.
	RequestIDHeader() string
	// Error returns the status and body that report a problem.
	Error(Problem) (status int, body []byte)
	// AppendError appends the event that makes a client's SDK raise the problem.
	AppendError(dst []byte, p Problem) []byte
}
