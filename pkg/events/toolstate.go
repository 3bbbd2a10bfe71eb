package events

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
)

// What the model is told of a tool call that has no result when the conversation moves on.
const (
	NoteNotRun     = "The tool call was not run: new input arrived before its result."
	NoteNoResult   = "No result of the tool call was recorded, so it is not known whether it ran."
	noteUnfinished = "The tool call was started and gave no result, so it is not known whether it took effect."
)

// ClosesUnanswered reports whether a message is the result that the log gives a tool call which new input left unanswered.
func ClosesUnanswered(m llm.Message) bool {
	if !isResult(m) || !m.Content[0].IsError {
		return false
	}
	note := llm.Message{Content: m.Content[0].Content}.Text()
	return note == NoteNotRun || note == NoteNoResult || note == noteUnfinished
}

// OpenToolCall is a tool call of a run that has no result yet.
type OpenToolCall struct {
	ToolRef
	Arguments string // as the model wrote them

	Requested *ApprovalRequested
	Decided   *ApprovalDecided
	Started   *ToolCall // the latest start
	Starts    int
	Suspended *ToolSuspended
}

// AwaitsApproval reports whether a person has been asked, and has not answered.
func (c OpenToolCall) AwaitsApproval() bool { return c.Requested != nil && c.Decided == nil }

// Waits reports whether the call needs something from outside.
func (c OpenToolCall) Waits() bool { return c.AwaitsApproval() || c.Suspended != nil }

// Child returns the session of the sub-agent that the call has started, if any.
func (c OpenToolCall) Child() string {
	if c.Started == nil {
		return ""
	}
	return c.Started.Child
}

func (s *State) openToolCalls(reply llm.Message, seq int64) (open []OpenToolCall) {
	for i, b := range reply.ToolCalls() {
		open = append(open, OpenToolCall{ToolRef: ToolRef{b.ID, b.Name, s.toolKey(seq, i)}, Arguments: b.Arguments})
	}
	return open
}

// toolKey includes the session's creation time, because a deleted session's id can come again.
func (s *State) toolKey(seq int64, index int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s %d %d", s.Header.ID, s.Header.CreatedAt, s.Call.Request.CallID, seq, index))
	return sortable.EncodeToString(sum[:toolKeyBytes])
}

const toolKeyBytes = 15

// IsToolKey reports whether a text has the form of a tool call's key.
func IsToolKey(text string) bool {
	key, err := sortable.DecodeString(text)
	return err == nil && len(key) == toolKeyBytes
}

// findToolCall returns the index of the first open call with that id, or -1.
// If a reply uses an id twice, the second call's turn comes after the first has its result.
func (s *State) findToolCall(id string) int {
	return slices.IndexFunc(s.ToolCalls, func(c OpenToolCall) bool { return c.ToolCallID == id })
}

func (s *State) inToolCall(e Event, runID string, ref ToolRef, apply func(*OpenToolCall) error) error {
	return s.inRun(e, runID, func() error {
		i := s.findToolCall(ref.ToolCallID)
		if i < 0 || s.ToolCalls[i].Name != ref.Name {
			return breach("%s names tool call %.140q of %.140q, which is not open", e.Type(), ref.ToolCallID, ref.Name)
		}
		return apply(&s.ToolCalls[i])
	})
}

func (c *OpenToolCall) start(d *ToolCall, owner string) error {
	switch {
	case d.Owner != owner || owner == "":
		return breach("tool call %.140q is started by a runner that does not have the run", c.ToolCallID)
	case c.Requested != nil && (c.Decided == nil || !c.Decided.Approved):
		return breach("tool call %.140q starts without approval", c.ToolCallID)
	case c.Started != nil && c.Started.Child == "" && !c.Started.Idempotent:
		return breach("tool call %.140q starts twice, and is not idempotent", c.ToolCallID)
	case c.Started != nil && c.Started.Key != d.Key:
		return breach("tool call %.140q starts again with another key", c.ToolCallID)
	}
	c.Key, c.Started, c.Suspended = d.Key, d, nil
	c.Starts++
	return nil
}

func (c *OpenToolCall) suspend(d *ToolSuspended) error {
	if c.Started == nil || c.Suspended != nil {
		return breach("tool call %.140q is suspended while it is not running", c.ToolCallID)
	}
	c.Suspended = d
	return nil
}

func (c *OpenToolCall) request(d *ApprovalRequested) error {
	if c.Requested != nil || d.Arguments != c.Arguments {
		return breach("approval of tool call %.140q is requested twice, or for other arguments", c.ToolCallID)
	}
	c.Key, c.Requested = d.Key, d
	return nil
}

func (c *OpenToolCall) decide(d *ApprovalDecided) error {
	if !c.AwaitsApproval() || d.Key != c.Key || d.Arguments != c.Arguments {
		return breach("tool call %.140q awaits no approval with that key and those arguments", c.ToolCallID)
	}
	c.Decided = d
	return nil
}

// UnknownOutcome is an earlier tool call that may or may not have taken effect.
type UnknownOutcome struct {
	// Key is that of its start, and is empty if this session's log has none.
	Key string
	// Unsafe says that it was started as a tool that is not idempotent.
	Unsafe bool
	call   [sha256.Size]byte
}

// Repeats returns the call of unknown outcome that has the same tool and equal arguments, if there is one.
func (s *State) Repeats(c OpenToolCall) (UnknownOutcome, bool) {
	if len(s.unknown) == 0 {
		return UnknownOutcome{}, false
	}
	call := callDigest(c.Name, c.Arguments)
	for _, u := range slices.Backward(s.unknown) {
		if u.call == call {
			return u, true
		}
	}
	return UnknownOutcome{}, false
}

// callDigest is the same for arguments that differ only in spacing, the order of members or the spelling of numbers.
func callDigest(name, arguments string) [sha256.Size]byte {
	canonical := []byte(cmp.Or(arguments, "{}"))
	decoder := json.NewDecoder(bytes.NewReader(canonical))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) == nil {
		canonical, _ = json.Marshal(withPlainNumbers(value)) // it has just been decoded
	}
	return sha256.Sum256(append([]byte(name+"\x00"), canonical...))
}

// withPlainNumbers spells fractions and exponents one way. Whole numbers keep their digits: two long ids can be one float64.
func withPlainNumbers(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, member := range v {
			v[name] = withPlainNumbers(member)
		}
	case []any:
		for i, item := range v {
			v[i] = withPlainNumbers(item)
		}
	case json.Number:
		if number, err := v.Float64(); err == nil && strings.ContainsAny(string(v), ".eE") {
			return number
		}
	}
	return value
}

// takeResult adds a result to the history, and closes its tool call.
func (s *State) takeResult(d *ToolResult) (err error) {
	before := s.history
	if s.history, err = before.withResult(d.Message); err != nil {
		return err
	}
	id := d.Message.Content[0].ToolCallID
	var call OpenToolCall
	if i := s.findToolCall(id); i >= 0 {
		call = s.ToolCalls[i]
		s.Run.settleSubAgent(call, d)
		s.ToolCalls = slices.Delete(s.ToolCalls, i, i+1)
	} else if d.Outcome == ToolUnknown {
		open := before.unansweredCalls()
		asked := open[slices.IndexFunc(open, func(b llm.Block) bool { return b.ID == id })]
		call.Name, call.Arguments = asked.Name, asked.Arguments
	}
	if d.RunID != "" {
		s.history = s.history.withLastResultInOrder()
	}
	s.noteOutcome(call, d.Outcome)
	return nil
}

// noteOutcome remembers an unknown outcome, until a repeat that was approved or has the same key gives a known one.
func (s *State) noteOutcome(c OpenToolCall, outcome ToolOutcome) {
	earlier, repeats := s.Repeats(c)
	switch {
	case outcome == ToolUnknown:
		u := UnknownOutcome{call: callDigest(c.Name, c.Arguments), Unsafe: earlier.Unsafe}
		if c.Started != nil {
			u.Key, u.Unsafe = c.Key, !c.Started.Idempotent
		}
		s.unknown = append(s.unknown, u)
	case outcome == "" && repeats && (c.Decided != nil || c.Key == earlier.Key):
		s.unknown = slices.DeleteFunc(s.unknown, func(u UnknownOutcome) bool { return u.call == earlier.call })
	}
}

// dropReplacedCalls forgets the open tool calls that a history/replace has removed or answered.
func (s *State) dropReplacedCalls() {
	open := s.history.unanswered()
	s.ToolCalls = slices.DeleteFunc(s.ToolCalls, func(c OpenToolCall) bool { return !slices.Contains(open, c.ToolCallID) })
}

// NewResult returns the event that answers a tool call of the latest reply.
func (s *State) NewResult(result llm.Message, outcome ToolOutcome) *ToolResult {
	id := result.Content[0].ToolCallID
	result.Source, result.ID = llm.Source{Kind: "tool", CallID: id}, NewID()
	d := &ToolResult{Turn: s.last.Turn, Step: s.last.Step, Message: result, Outcome: outcome}
	if s.findToolCall(id) >= 0 {
		d.RunID = s.Run.Started.RunID
	}
	return d
}

// closeUnanswered returns a result for each tool call that has none. It says only what the log shows.
func (s *State) closeUnanswered() (results []Data) {
	seen := map[string]bool{}
	for _, id := range s.history.unanswered() {
		note, outcome := NoteNotRun, ToolNotRun
		switch i := s.findToolCall(id); {
		case i < 0:
			note, outcome = NoteNoResult, ToolUnknown
		case s.ToolCalls[i].Started != nil && !seen[id]:
			note, outcome = noteUnfinished, ToolUnknown
		}
		seen[id] = true
		results = append(results, s.NewResult(llm.ToolError(id, note), outcome))
	}
	return results
}
