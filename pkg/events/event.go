// Package events defines the session log: its events, their subjects, their
// form as CloudEvents and as lines of a session file, and the rules that fold
// them into a history. It knows nothing of NATS.
package events

//go:generate go test -run ^TestSchemasAreUpToDate$ -update-schemas

import (
	"encoding/json"
	"time"
)

// FormatVersion is the version of everything that llmbus stores.
const FormatVersion = 2

// NoSeq is the Seq of a session's header and of its tombstone.
const NoSeq = -1

// Event is one entry of a session's log.
type Event struct {
	Session string
	// Seq counts from 0 with no gaps. A Run takes one for each chunk, and this is its first.
	Seq int64
	// Time has millisecond precision. It is zero in a log that gives none.
	Time time.Time
	// Trace is the W3C traceparent of the call that the event belongs to.
	Trace string
	// Position is where the store holds the event; zero if it came from elsewhere.
	Position uint64
	Data     Data

	// Line is where the event begins in the file that it was read from; zero if it came from elsewhere.
	Line int
	// Packed says that all of a run's chunks are on that line. Otherwise each has the next.
	Packed bool
	// Original is set only on events of a DeepSeek Harness log.
	Original *Original
}

// Data is what an event says: a pointer to one of this package's event structs.
type Data interface{ EventType() Type }

// Type names a kind of event.
type Type string

// The event types. Any other type is an agent's own, a Custom.
const (
	TypeHeader         Type = "session"
	TypePruned         Type = "session/pruned"
	TypeUserMessage    Type = "user/message"
	TypeToolResult     Type = "tool/result"
	TypeHistoryReplace Type = "history/replace"
	TypeHistoryAmend   Type = "history/amend"
	TypeRequest        Type = "llm/request"
	TypeAttempt        Type = "llm/attempt"
	TypeChunk          Type = "assistant/chunk"
	TypeRequestError   Type = "agent/request-error"
	TypeRetry          Type = "llm/retry"
	TypeRetryStarted   Type = "llm/retry-started"
	TypeMessage        Type = "assistant/message"
	TypeFailed         Type = "llm/failed"

	TypeRunStarted        Type = "run/started"
	TypeRunClaimed        Type = "run/claimed"
	TypeRunWaiting        Type = "run/waiting"
	TypeRunResumed        Type = "run/resumed"
	TypeRunEnded          Type = "run/ended"
	TypeToolCall          Type = "tool/call"
	TypeToolSuspended     Type = "tool/suspended"
	TypeApprovalRequested Type = "approval/requested"
	TypeApprovalDecided   Type = "approval/decided"
)

var definitions = map[Type]struct {
	kind    Kind
	marked  bool // its data has the Mark
	newData func() Data
}{
	TypeHeader:         {KindInput, false, func() Data { return new(Header) }},
	TypePruned:         {KindInput, false, func() Data { return new(Pruned) }},
	TypeUserMessage:    {KindInput, false, func() Data { return new(UserMessage) }},
	TypeToolResult:     {KindInput, false, func() Data { return new(ToolResult) }},
	TypeHistoryReplace: {KindInput, false, func() Data { return new(HistoryReplace) }},
	TypeHistoryAmend:   {KindInput, true, func() Data { return new(HistoryAmend) }},
	TypeRequest:        {KindInput, false, func() Data { return new(Request) }},
	TypeAttempt:        {KindChunk, false, func() Data { return new(Attempt) }},
	TypeChunk:          {KindChunk, false, func() Data { return new(Run) }},
	TypeRequestError:   {KindRetry, false, func() Data { return new(RequestError) }},
	TypeRetry:          {KindRetry, false, func() Data { return new(Retry) }},
	TypeRetryStarted:   {KindRetry, false, func() Data { return new(RetryStarted) }},
	TypeMessage:        {KindOutcome, false, func() Data { return new(Message) }},
	TypeFailed:         {KindOutcome, false, func() Data { return new(Failed) }},

	TypeRunStarted:        {KindRun, true, func() Data { return new(RunStarted) }},
	TypeRunClaimed:        {KindInput, true, func() Data { return new(RunClaimed) }},
	TypeRunWaiting:        {KindRun, true, func() Data { return new(RunWaiting) }},
	TypeRunResumed:        {KindRun, true, func() Data { return new(RunResumed) }},
	TypeRunEnded:          {KindRun, true, func() Data { return new(RunEnded) }},
	TypeToolCall:          {KindInput, true, func() Data { return new(ToolCall) }},
	TypeToolSuspended:     {KindRun, true, func() Data { return new(ToolSuspended) }},
	TypeApprovalRequested: {KindRun, true, func() Data { return new(ApprovalRequested) }},
	TypeApprovalDecided:   {KindApproval, true, func() Data { return new(ApprovalDecided) }},
}

// Kind returns the last token of the subject that events of this type go to.
func (t Type) Kind() Kind {
	if d, ok := definitions[t]; ok {
		return d.kind
	}
	return KindInput
}

// Type returns the event's type.
func (e Event) Type() Type { return e.Data.EventType() }

// NextSeq returns the seq of the event that follows e.
func (e Event) NextSeq() int64 {
	switch d := e.Data.(type) {
	case *Header:
		return d.SeedLength
	case *Run:
		return e.Seq + int64(len(d.Chunks))
	default:
		return e.Seq + 1
	}
}

// Custom is an agent's own event. It may stand between calls, and is never history.
type Custom struct {
	Type Type
	Data json.RawMessage
}

// EventType implements Data.
func (c *Custom) EventType() Type { return c.Type }
