package stable

import (
	"regexp"
	"time"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// owner stands for the token of every caller and runner.
const owner = "recorded"

// clientSessionLabel is where the gateway notes a client's own session id.
const clientSessionLabel = "client-session"

// providerClocks are the members of a provider's response that hold its time, or random padding.
var providerClocks = []string{"created", "created_at", "completed_at", "createTime", "obfuscation"}

// port matches the port in a network error, which the operating system may have chosen.
var port = regexp.MustCompile(`(\d+\.\d+\.\d+\.\d+|\]):\d+`)

// tidy takes out of a log what varies by chance, and notes what is to replace its random ids.
func (s *session) tidy(ids replacements, keepTimes bool) {
	if !keepTimes {
		s.log = withoutHandovers(s.log)
		sortToolEvents(s.log, s.header.SeedLength)
		s.renumber()
	}
	ids.addIfRandom(s.header.Labels[clientSessionLabel], clientSessionLabel)
	names := newNamer(ids, s.log)
	var state events.State
	for i := range s.log {
		e := &s.log[i]
		e.Trace = ""
		dropTokens(e.Data)
		dropTotals(e.Data)
		if !keepTimes {
			dropTimes(e)
		}
		names.note(e.Data, &state)
		asFirstMade(e.Data, state.Call)
		_ = state.Apply(*e) // a breach stays one, for verify to report
	}
}

// dropTokens removes ids and digests that nothing in a recording refers to.
func dropTokens(data events.Data) {
	switch d := data.(type) {
	case *events.Header:
		d.Scope = ""
	case *events.UserMessage:
		d.ID = ""
	case *events.ToolResult:
		d.Message.ID = ""
	case *events.Message:
		d.Message.ID = ""
		dropProviderClocks(d.Response)
	case *events.HistoryReplace:
		dropMessageIDs(d.Messages)
	case *events.HistoryAmend:
		dropMessageIDs(d.Messages)
		for _, r := range d.Revisions {
			if r.Message != nil {
				r.Message.ID = ""
			}
		}
	case *events.Request:
		d.Digest, d.Gateway = "", ""
		d.Options.Native.JSON = withoutMembers(d.Options.Native.JSON, codec.GatewayMember)
	case *events.Attempt:
		d.Owner = owner
	case *events.Run:
		for i := range d.Chunks {
			dropProviderClocks(d.Chunks[i].Response)
		}
	case *events.RunStarted:
		d.Digest = ""
	case *events.RunClaimed:
		d.Owner = owner
	case *events.ToolCall:
		d.Owner = owner
	}
}

// dropTotals removes the sums of costs, which differ once a call is replayed. Each attempt keeps its own.
func dropTotals(data events.Data) {
	switch d := data.(type) {
	case *events.Message:
		d.CallCost = nil
	case *events.Failed:
		d.CallCost = nil
	case *events.RunEnded:
		d.Cost = nil
	case *events.ToolResult:
		d.Cost = nil
	}
}

func dropMessageIDs(messages []llm.Message) {
	for i := range messages {
		messages[i].ID = ""
	}
}

func dropProviderClocks(r *llm.Response) {
	if r != nil {
		r.Native.JSON = withoutMembers(r.Native.JSON, providerClocks...)
	}
}

// withoutMembers removes members from an object, and from the "response" in it. Any other value stays as it is.
func withoutMembers(text llm.RawJSON, names ...string) llm.RawJSON {
	if !rawjson.Is([]byte(text), '{') {
		return text
	}
	object := rawjson.Parse([]byte(text)).Without(names...)
	if inner := object.Get("response"); inner != nil {
		object.Set("response", []byte(withoutMembers(llm.RawJSON(inner), names...)))
	}
	return llm.RawJSON(object.JSON())
}

func dropTimes(e *events.Event) {
	var never time.Time
	e.Time = never
	switch d := e.Data.(type) {
	case *events.Header:
		d.CreatedAt = 0
	case *events.Request:
		d.Deadline = never
	case *events.Retry:
		if d.Reason != retry.RetryAfter { // any other has jitter
			d.DelayMs = 0
		}
	case *events.Failed:
		d.RequestedAt = 0
	case *events.RunStarted:
		d.Deadline = never
	case *events.RunResumed:
		d.Deadline = never
	case *events.ToolSuspended:
		d.Until = never
	case *events.ApprovalRequested:
		d.Until = never
	}
}

// asFirstMade gives a call that was itself replayed the lines that it had in its recording.
func asFirstMade(data events.Data, call *events.Call) {
	var end *events.AttemptEnd
	switch d := data.(type) {
	case *events.Attempt:
		d.Replayed, d.HeldBy, d.Reservation = false, "", nil // a replay neither waits nor reserves
	case *events.Message:
		end = &d.AttemptEnd
	case *events.RequestError:
		end = &d.AttemptEnd
	}
	if end != nil && call != nil && call.Attempt != nil {
		*end = call.End(call.Reply()) // with the times that are left, if any
	}
}
