package control

import (
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// SessionState says how a session's latest call, or its agent's run, stands.
type SessionState string

// The states.
const (
	SessionIdle      SessionState = "idle" // it has made no call
	SessionRunning   SessionState = "running"
	SessionWaiting   SessionState = "waiting" // for a retry
	SessionSucceeded SessionState = "succeeded"
	SessionFailed    SessionState = "failed"

	SessionQueued           SessionState = "queued" // its run waits for a worker
	SessionAwaitingApproval SessionState = "awaiting-approval"
	SessionAwaitingResult   SessionState = "awaiting-result" // of a suspended tool
	SessionInterrupted      SessionState = "interrupted"     // the process that had its run is gone
)

// Summary is a session at a glance. A fork's counts leave out what it inherited.
type Summary struct {
	ID    string       `json:"id"`
	State SessionState `json:"state"`
	// Failure is why the latest call failed, or why it waits.
	Failure llm.Code `json:"failure,omitempty"`
	Pruned  bool     `json:"pruned,omitempty"`
	Parent  string   `json:"parentSession,omitempty"`
	// ParentToolCall is the key of the parent's tool call if the session is a sub-agent's, and empty if it is a fork.
	ParentToolCall string `json:"parentToolCall,omitempty"`
	Agent          string `json:"agent,omitempty"`  // of its latest run
	Client         string `json:"client,omitempty"` // of the gateway, that owns it
	// Labels are the session's own, without those of its calls.
	Labels events.Labels `json:"labels,omitempty"`
	// CallLabels has each label of its calls and runs that is not the session's, as key=value, in order of first use.
	CallLabels []string `json:"callLabels,omitempty"`
	Routes     []string `json:"routes,omitempty"` // in order of first use

	CreatedAt int64 `json:"createdAt"` // Unix milliseconds
	UpdatedAt int64 `json:"updatedAt"` // the time of its last event

	Calls       int `json:"calls"`
	FailedCalls int `json:"failedCalls"`
	Retries     int `json:"retries"`
	// DurationMs adds up the calls, each from its request to its outcome, or to now.
	DurationMs int64 `json:"durationMs"`
	SlowestMs  int64 `json:"slowestMs"`
	// TotalMs is DurationMs with the time in tools between calls, and all of a run's, as explain counts it.
	TotalMs int64 `json:"totalMs"`
	// Usage adds up every attempt that reported any, failed ones too.
	Usage llm.Usage `json:"usage"`
	money.Bill
	// Match is the first place where the filter's Grep was found.
	Match *Match `json:"match,omitempty"`
}

// SessionFilter picks sessions. One must pass every field that is set.
type SessionFilter struct {
	// Since and Until pick the sessions whose life, from first event to last, touches that period.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Each of Labels must be on the session or on one of its calls.
	Labels           map[string]string `json:"labels,omitempty"`
	Client           string            `json:"client,omitempty"`     // that client of the gateway owns it
	Route            string            `json:"route,omitempty"`      // a call named it, or an attempt went there; also route/model
	Parent           string            `json:"parent,omitempty"`     // it is a fork or a sub-agent of that session
	Failed           bool              `json:"failed,omitempty"`     // a call failed, or its latest run
	Retried          bool              `json:"retried,omitempty"`    // a call was retried
	SlowerThan       time.Duration     `json:"slowerThan,omitempty"` // a call took longer
	Code             llm.Code          `json:"code,omitempty"`       // an attempt, a call or a run failed with it
	Grep             string            `json:"grep,omitempty"`       // a prompt, a reply or a tool's arguments or result has this text, in any case
	AwaitingApproval bool              `json:"awaitingApproval,omitempty"`
	Limit            int               `json:"limit,omitempty"` // at most this many, the newest
	// Related is a set of ids. It picks those sessions, and the ones that name any of them as their parent or in RerunOfLabel.
	Related map[string]bool `json:"related,omitempty"`
}
