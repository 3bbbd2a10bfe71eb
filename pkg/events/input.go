package events

import (
	"cmp"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// Header opens a session.
type Header struct {
	Version   int    `json:"version"`
	ID        string `json:"id"`
	CreatedAt int64  `json:"createdAt"` // Unix milliseconds
	Labels    Labels `json:"labels,omitempty"`

	// Client is the gateway's client that began the session, or its parent. No other client sees it.
	Client string `json:"client,omitempty"`
	// Scope is set in a session that a gateway began for a client that named none. Only requests of that scope continue it.
	Scope string `json:"scope,omitempty"`

	// A fork begins with the first SeedLength events of its parent.
	ParentSession string `json:"parentSession,omitempty"`
	SeedLength    int64  `json:"seedLength,omitempty"`
	// Seed is the fork's own copy of them; see [Seed]. In a file they follow the header as lines instead.
	Seed []byte `json:"seed,omitempty"`
	// ParentToolCall is set in a sub-agent's session, which inherits nothing: the key of the call in ParentSession that it serves.
	ParentToolCall string `json:"parentToolCall,omitempty"`
	// RootSession is the first of the session's ancestors, if that is not its parent. It holds when those in between are deleted.
	RootSession string `json:"rootSession,omitempty"`
}

// Root returns the id of the session that this one's tree of forks, branches and sub-agents began with.
func (h *Header) Root() string { return cmp.Or(h.RootSession, h.ParentSession, h.ID) }

// RootAbove returns the RootSession of a child of this session. The header may be nil.
func (h *Header) RootAbove() string {
	if h == nil {
		return ""
	}
	return cmp.Or(h.RootSession, h.ParentSession)
}

// Pruned is all that the stream keeps of a session that lives on only in its file.
type Pruned struct {
	Length int64 `json:"length"` // how many seqs the file holds
}

// UserMessage is new input. It becomes history only when its call succeeds.
type UserMessage llm.Message

// ToolResult answers one tool call. It is history at once, whatever becomes of the next call.
type ToolResult struct {
	Turn    int         `json:"turn"`
	Step    int         `json:"step"`
	Message llm.Message `json:"message"`
	// RunID is set if the tool call is a run's. The history then has the results in the order of their calls.
	RunID   string      `json:"runId,omitempty"`
	Outcome ToolOutcome `json:"outcome,omitempty"`
	// Cost is that of the sub-agent's run that gave the result.
	Cost *money.Bill `json:"cost,omitempty"`
}

// HistoryReplace puts Messages in the place of history[Start:End] from now on.
type HistoryReplace struct {
	Start    int           `json:"start"`
	End      int           `json:"end"`
	Messages []llm.Message `json:"messages"`
}

// CallRef names a call. A user message begins a turn; each further call in it is a step.
type CallRef struct {
	CallID string `json:"callId"`
	Turn   int    `json:"turn"`
	Step   int    `json:"step"`
}

// Request starts a call. It stores only what is new: the messages are the
// session's history, and an unchanged system prompt or tool list is a reference.
type Request struct {
	CallRef
	RunID     string      `json:"runId,omitempty"` // the run that the call is a step of
	InputSeqs []int64     `json:"inputSeqs,omitempty"`
	Route     string      `json:"route,omitempty"` // empty: the default route
	Model     string      `json:"model,omitempty"` // empty: the route's model
	Options   llm.Options `json:"options,omitzero"`

	System       string      `json:"system,omitempty"`
	SystemBlocks []llm.Block `json:"systemBlocks,omitempty"`
	Tools        []llm.Tool  `json:"tools,omitempty"`
	// SystemSeq, for System and SystemBlocks together, and ToolsSeq name the latest request that spelled the same value out.
	SystemSeq *int64 `json:"systemSeq,omitempty"`
	ToolsSeq  *int64 `json:"toolsSeq,omitempty"`

	Labels   Labels    `json:"labels,omitempty"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Digest tells a repeat of this call from another use of its id.
	Digest string `json:"digest,omitempty"`
	// Gateway names the process that alone can deliver the reply. If that is gone, the call is cancelled.
	Gateway string `json:"gateway,omitempty"`
	// Order is set only in a test recording: the call's place, from 1, among the equal requests of all its sessions.
	Order int `json:"order,omitempty"`
}

// EventType implements Data.
func (*Header) EventType() Type { return TypeHeader }

// EventType implements Data.
func (*Pruned) EventType() Type { return TypePruned }

// EventType implements Data.
func (*UserMessage) EventType() Type { return TypeUserMessage }

// EventType implements Data.
func (*ToolResult) EventType() Type { return TypeToolResult }

// EventType implements Data.
func (*HistoryReplace) EventType() Type { return TypeHistoryReplace }

// EventType implements Data.
func (*Request) EventType() Type { return TypeRequest }
