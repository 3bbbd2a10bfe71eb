package recorder

import (
	"strings"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// entry is what the index knows of a session: how far its file goes, and a summary
// of it. An entry in the index is never changed: a newer one replaces it.
type entry struct {
	ID       string   `json:"-"`
	Tags     tags     `json:"-"`
	UsageLog usageLog `json:"-"`

	Size int64  // of the file
	Sum  uint32 // its CRC-32C
	Next int64  // the seq after its last line

	// Stream positions of the header, the file's last event and the tombstone.
	// They are 0 for a file that has not been matched to a log in this stream.
	First, Last, Tombstone uint64 `json:",omitempty"`
	// Messages is how many messages the stream is known to hold of the session.
	Messages uint64 `json:",omitempty"`
	// Behind is 0 unless the file needs a repair, which must reach this position.
	Behind uint64 `json:",omitempty"`
	// Lost says that the session was pruned and its file is missing or incomplete.
	Lost bool `json:",omitempty"`
	// Compressed says that the file is, as after a prune. Size and Sum are of its bytes on disk.
	Compressed bool `json:",omitempty"`

	CreatedAt, UpdatedAt, RequestedAt int64
	DurationMs, SlowestMs             int64 `json:",omitempty"`
	// BetweenMs is the time outside calls that went on tools, or on a run.
	BetweenMs int64 `json:",omitempty"`
	// Since the last call ended, at EndedAt, tools have given results or errors.
	EndedAt                 int64 `json:",omitempty"`
	ToolResults, ToolErrors bool  `json:",omitempty"`

	Calls, FailedCalls, Retries int32 `json:",omitempty"`
	State                       control.SessionState
	Failure                     llm.Code  `json:",omitempty"`
	Usage                       llm.Usage `json:",omitzero"`

	Agent string    `json:",omitempty"`
	Run   *runEntry `json:",omitempty"` // nil unless one is under way
	// RunnerStays says that the latest run is a process's own, so that no worker takes it after a wait.
	RunnerStays bool `json:",omitempty"`
	// OutOfBudget says that a budget stopped the latest run, and that the session has not gone on since.
	OutOfBudget bool `json:",omitempty"`
}

// follows reports whether an event is the next one of the entry's file.
func (e *entry) follows(event events.Event) bool {
	if event.Type() == events.TypeHeader {
		return e.Size == 0
	}
	return e.Size > 0 && !e.Compressed && event.Seq == e.Next
}

// detach forgets where the session was in the stream.
func (e *entry) detach() { e.First, e.Last, e.Tombstone, e.Messages, e.Behind = 0, 0, 0, 0, 0 }

// apply folds in the next event of the session's own.
func (e *entry) apply(event events.Event) {
	at := event.Time.UnixMilli()
	e.timeBetweenCalls(event, at)
	e.Next, e.UpdatedAt = event.NextSeq(), max(e.UpdatedAt, at)
	e.applyToRun(event)
	switch d := event.Data.(type) {
	case *events.Header:
		e.CreatedAt, e.State = d.CreatedAt, control.SessionIdle
		e.Tags = e.Tags.with(tagParent, d.ParentSession).with(tagToolCall, d.ParentToolCall).with(tagClient, d.Client).withLabels(tagLabel, d.Labels)
	case *events.Request:
		e.Calls++
		e.OutOfBudget = false
		e.State, e.Failure, e.RequestedAt = control.SessionRunning, "", at
		e.Tags = e.Tags.with(tagRoute, d.Route).withLabels(tagCallLabel, d.Labels)
	case *events.Attempt:
		e.Tags = e.Tags.with(tagRoute, d.Route).with(tagTarget, d.Route+"/"+d.Model)
	case *events.RequestError:
		e.count(at, &d.AttemptEnd, &d.Failure, endsAttempt)
	case *events.Retry:
		e.Retries++
		e.UsageLog = e.UsageLog.withRetry()
		e.State, e.Failure = control.SessionWaiting, d.Failure.Code
	case *events.RetryStarted:
		e.State, e.Failure = control.SessionRunning, ""
	case *events.Message:
		e.count(at, &d.AttemptEnd, nil, endsAttempt|endsCall)
		e.conclude(control.SessionSucceeded, "", at)
	case *events.Failed:
		e.FailedCalls++
		e.count(at, &events.AttemptEnd{AttemptRef: d.AttemptRef, Labels: d.Labels}, &d.Failure, endsCall)
		e.conclude(control.SessionFailed, d.Failure.Code, at)
	}
}

func (e *entry) conclude(state control.SessionState, failure llm.Code, at int64) {
	took := max(at-e.RequestedAt, 0) // two machines' clocks may disagree
	e.State, e.Failure = state, failure
	e.DurationMs, e.SlowestMs = e.DurationMs+took, max(e.SlowestMs, took)
}

// whole reports whether the file holds the log as far as it has been delivered.
func (e *entry) whole() bool { return e.Size > 0 && e.Behind == 0 && !e.Lost }

func (e *entry) busy() bool {
	return e.State == control.SessionRunning || e.State == control.SessionWaiting
}

// runningMs is the age of the call under way.
func (e *entry) runningMs(now int64) int64 {
	if !e.busy() {
		return 0
	}
	return max(now-e.RequestedAt, 0)
}

func (e *entry) cursor() control.Cursor { return control.Cursor{CreatedAt: e.CreatedAt, ID: e.ID} }

func (e *entry) summary(now int64) control.Summary {
	running := e.runningMs(now)
	s := control.Summary{
		ID: e.ID, State: e.shownState(), Agent: e.Agent, Failure: e.Failure, Pruned: e.Tombstone != 0, CreatedAt: e.CreatedAt, UpdatedAt: e.UpdatedAt,
		Calls: int(e.Calls), FailedCalls: int(e.FailedCalls), Retries: int(e.Retries),
		DurationMs: e.DurationMs + running, SlowestMs: max(e.SlowestMs, running), Usage: e.Usage, Bill: e.UsageLog.spent().Bill(),
	}
	s.TotalMs = s.DurationMs + e.BetweenMs + e.inRunMs(now)
	for tag := range strings.SplitSeq(string(e.Tags), tagEnd) {
		if tag == "" {
			continue
		}
		switch kind, text := tagKind(tag[:1]), tag[1:]; kind {
		case tagParent:
			s.Parent = text
		case tagToolCall:
			s.ParentToolCall = text
		case tagClient:
			s.Client = text
		case tagRoute:
			s.Routes = append(s.Routes, text)
		case tagCallLabel:
			if !e.Tags.has(tagLabel, text) && len(s.CallLabels) < maxCallLabelsListed {
				s.CallLabels = append(s.CallLabels, strings.Replace(text, labelSeparator, "=", 1))
			}
		case tagLabel:
			if s.Labels == nil {
				s.Labels = events.Labels{}
			}
			key, value, _ := strings.Cut(text, labelSeparator)
			s.Labels[key] = value
		}
	}
	return s
}

func (e *entry) matches(f *control.SessionFilter, now int64) bool {
	switch {
	case !f.Since.IsZero() && e.UpdatedAt < f.Since.UnixMilli(),
		!f.Until.IsZero() && e.CreatedAt > f.Until.UnixMilli(),
		f.Failed && e.FailedCalls == 0 && e.State != control.SessionFailed,
		f.AwaitingApproval && e.shownState() != control.SessionAwaitingApproval,
		f.Retried && e.Retries == 0,
		f.SlowerThan > 0 && max(e.SlowestMs, e.runningMs(now)) <= f.SlowerThan.Milliseconds(),
		f.Client != "" && !e.Tags.has(tagClient, f.Client),
		f.Route != "" && !e.Tags.has(tagRoute, f.Route) && !e.Tags.has(tagTarget, f.Route),
		f.Code != "" && !e.Tags.has(tagCode, string(f.Code)),
		len(f.Related) > 0 && !f.Related[e.ID] && !f.Related[e.Tags.first(tagParent)] && !f.Related[e.Tags.first(tagLabel+control.RerunOfLabel+labelSeparator)],
		f.Parent != "" && !e.Tags.has(tagParent, f.Parent):
		return false
	}
	for key, value := range f.Labels {
		if label := key + labelSeparator + value; !e.Tags.has(tagLabel, label) && !e.Tags.has(tagCallLabel, label) {
			return false
		}
	}
	return true
}

// tags is a set of a session's labels, routes and parent, as one string: a map
// for each session would take more memory than all the rest of the index. A tag
// is its kind, its text and tagEnd. None of these markers is valid UTF-8, as the text is.
type tags string

type tagKind string

const (
	tagClient    tagKind = "\xf5"
	tagParent    tagKind = "\xf8"
	tagRoute     tagKind = "\xf9"
	tagLabel     tagKind = "\xfa"
	tagCallLabel tagKind = "\xfb"
	tagToolCall  tagKind = "\xfc"
	tagTarget    tagKind = "\xfd" // route/model
	tagCode      tagKind = "\xf7"

	labelSeparator = "\xfe"
	tagEnd         = "\xff"
)

func (t tags) has(kind tagKind, text string) bool {
	return strings.Contains(string(t), string(kind)+text+tagEnd)
}

// first returns the text of the first tag of a kind, if there is one.
func (t tags) first(kind tagKind) string {
	_, rest, _ := strings.Cut(string(t), string(kind))
	return tags(rest).at(0)
}

func (t tags) with(kind tagKind, text string) tags {
	if text == "" || t.has(kind, text) {
		return t
	}
	return t + tags(kind) + tags(text) + tagEnd
}

func (t tags) withLabels(kind tagKind, labels events.Labels) tags {
	for key, value := range labels {
		t = t.with(kind, key+labelSeparator+value)
	}
	return t
}
