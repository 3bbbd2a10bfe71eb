// Package codec is the client's side of a dialect: how the gateway reads a request and writes a reply.
// Each dialect's package in pkg/llm implements it beside the provider's side, on the same wire types,
// so that what one side keeps the other can write. It does no I/O.
package codec

import (
	"net/http"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Codec reads the requests of one dialect's clients and writes their replies.
type Codec interface {
	Name() llm.Dialect
	// Parse reads a request, and keeps no part of its body. Its error names the field at fault.
	// Of the headers it reads only those that ask for features.
	Parse(body []byte, header http.Header) (Request, error)
	// Reply returns the body of an unstreamed answer.
	Reply(Head, Answer) []byte
	// NewStream starts the events of one attempt.
	NewStream(Head) *Stream
	// CarriesState reports whether clients are given private state, and send back what they want kept.
	CarriesState() bool
}

// Efforts are the values of llm.Options.ReasoningEffort, lowest first.
var Efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// Request is what a client asked for.
type Request struct {
	llm.Request
	Stream bool
	// StreamUsage asks for token counts in a stream, where they are optional.
	StreamUsage bool
}

// Head is what the gateway knows of a reply before its content.
type Head struct {
	// CallID, Model and Created stand in for what the provider does not say.
	CallID      string
	Model       string
	Created     int64 // Unix seconds
	StreamUsage bool
	// Elsewhere says that the reply is from a fallback or a member of a pool, so the route that the client named may not be able to take its private state.
	Elsewhere bool
}

// Answer is the result of a call that succeeded.
type Answer struct {
	Content  []llm.Block
	Finish   llm.FinishKind
	Usage    *llm.Usage       // nil if unknown
	State    *llm.ReplayState // nil if there is none
	Response llm.Response
}

// Parts returns the answer's blocks, each with its private state.
func (a Answer) Parts() []Part {
	parts := make([]Part, len(a.Content))
	for i, b := range a.Content {
		parts[i] = Part{Block: b, Whole: true}
		switch {
		case a.State == nil:
		case len(a.State.Blocks) == len(parts):
			parts[i].Issuer, parts[i].State = a.State.Issuer, a.State.Blocks[i]
		case HoldsEncrypted(b):
			parts[i].Issuer = a.State.Issuer
		}
	}
	return parts
}

// Part is a block of a reply.
type Part struct {
	llm.Block
	// Whole says that the block has ended. Only then does it have its State.
	Whole  bool
	Issuer string
	State  []byte // its entry in llm.ReplayState.Blocks
}

// Refusal is the error of a request that is turned down with a code which the dialect's SDKs act on.
type Refusal struct{ Code, Message string }

func (r *Refusal) Error() string { return r.Message }
