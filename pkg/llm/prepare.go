package llm

import (
	"context"
	"fmt"
	"iter"
)

// Preparer is an Adapter that can say what it will change in a request before it sends it.
// All of llmbus's own adapters are. The caller stores the changes in the llm/attempt.
type Preparer interface {
	// Prepare translates a request and sends nothing.
	Prepare(req Request) Prepared
}

// Prepared is a request that is ready to go out.
type Prepared struct {
	Changes []Change
	// Body is what the provider will get. It may hold a route's secrets: do not store or change it.
	Body []byte
	// Failure is set if the request cannot be sent. Stream then yields only that.
	Failure *Failure
	// Stream makes the attempt, as Adapter.Stream does.
	Stream func(ctx context.Context) iter.Seq[Chunk]
}

// Change is one way in which what a provider gets differs from what was asked.
type Change struct {
	Field  string       `json:"field"` // such as "options.temperature" or "messages"
	Action ChangeAction `json:"action"`
	Reason string       `json:"reason"`          // for people; free to change
	Count  int          `json:"count,omitempty"` // in how many places, if more than one
}

// ChangeAction says what a Change did to its field.
type ChangeAction string

// The actions.
const (
	Added    ChangeAction = "added"
	Dropped  ChangeAction = "dropped"
	Replaced ChangeAction = "replaced"
)

// Unsupported returns the failure of a request that is valid, but has a field which this route cannot express.
func Unsupported(field, format string, args ...any) *Failure {
	return &Failure{Code: CodeInvalidRequest, Unsupported: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}
