package stable

import (
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
)

// step names a call within its session.
type step struct{ turn, step int }

// start says when a call was made, relative to those of other sessions.
type start struct {
	ms    int64
	order int    // in a log that is stable already
	id    string // those that llmbus makes sort by time, within a millisecond too
}

func (a start) compare(b start) int {
	return cmp.Or(cmp.Compare(a.ms, b.ms), cmp.Compare(a.order, b.order), cmp.Compare(a.id, b.id))
}

func (s *session) noteStarts() {
	s.starts, s.first = map[step]start{}, start{ms: s.header.CreatedAt}
	for _, e := range slices.Backward(s.log) {
		if r, ok := e.Data.(*events.Request); ok && e.Seq >= s.header.SeedLength {
			s.first = start{e.Time.UnixMilli(), r.Order, r.CallID}
			s.starts[step{r.Turn, r.Step}] = s.first
			r.Order = 0
		}
	}
}

// orderEqualRequests numbers the equal requests of different sessions, unless they all had the same reply.
func orderEqualRequests(sessions []*session, matching replayer.Matching) {
	type call struct {
		session *session
		request *events.Request
		start   start
		reply   [sha256.Size]byte
	}
	equal := map[string][]call{}
	for _, s := range sessions {
		for i, key := range matching.RequestKeys(s.log) {
			r := s.log[i].Data.(*events.Request)
			equal[key] = append(equal[key], call{s, r, s.starts[step{r.Turn, r.Step}], replyAt(s.log[i:]).digest})
		}
	}
	for _, calls := range equal {
		elsewhere := slices.ContainsFunc(calls, func(c call) bool { return c.session != calls[0].session })
		if !elsewhere || !slices.ContainsFunc(calls, func(c call) bool { return c.reply != calls[0].reply }) {
			continue
		}
		slices.SortStableFunc(calls, func(a, b call) int { return a.start.compare(b.start) })
		for i, c := range calls {
			c.request.Order = i + 1
		}
	}
}

// sortToolEvents puts the events of each reply's tool calls in the order of those calls,
// whichever finished first. A run's history has its results in that order anyway.
func sortToolEvents(log []events.Event, seedLength int64) {
	var place map[string]int
	for i := 0; i < len(log); i++ {
		if m, ok := log[i].Data.(*events.Message); ok {
			place = map[string]int{}
			for n, call := range slices.Backward(m.Message.ToolCalls()) {
				place[call.ID] = n
			}
		}
		end := i
		for end < len(log) && toolCallOf(log[end]) != "" && (log[end].Seq < seedLength) == (log[i].Seq < seedLength) {
			end++
		}
		slices.SortStableFunc(log[i:end], func(a, b events.Event) int { return cmp.Compare(place[toolCallOf(a)], place[toolCallOf(b)]) })
		i = max(i, end-1)
	}
}

// toolCallOf returns the id of the run's tool call that an event is about, if any.
func toolCallOf(e events.Event) string {
	if d, ok := e.Data.(*events.ToolResult); ok && d.RunID != "" && len(d.Message.Content) > 0 {
		return d.Message.Content[0].ToolCallID
	}
	if ref := toolRefOf(e.Data); ref != nil {
		return ref.ToolCallID
	}
	return ""
}

func toolRefOf(data events.Data) *events.ToolRef {
	switch d := data.(type) {
	case *events.ToolCall:
		return &d.ToolRef
	case *events.ToolSuspended:
		return &d.ToolRef
	case *events.ApprovalRequested:
		return &d.ToolRef
	case *events.ApprovalDecided:
		return &d.ToolRef
	default:
		return nil
	}
}

// withoutHandovers drops the events that say how a run waited and which runner took it next.
// There are none if a decision comes before the other tools have finished.
func withoutHandovers(log []events.Event) []events.Event {
	waiting, claimed := false, false
	return slices.DeleteFunc(log, func(e events.Event) bool {
		drop := false
		switch e.Data.(type) {
		case *events.RunStarted, *events.RunEnded:
			waiting, claimed = false, false
		case *events.RunWaiting:
			drop, waiting = true, true
		case *events.RunResumed:
			drop, waiting = waiting, false
		case *events.RunClaimed:
			drop, claimed = claimed, true
		}
		return drop
	})
}

// renumber gives the events their seqs again, after some were moved or dropped.
func (s *session) renumber() {
	moved, next, inherited := map[int64]int64{}, int64(0), int64(0)
	follow := func(seq *int64) *int64 {
		if seq == nil {
			return nil
		}
		return new(moved[*seq])
	}
	for i := 1; i < len(s.log); i++ {
		e := &s.log[i]
		old := e.Seq
		e.Seq, moved[old] = next, next
		if next = e.NextSeq(); old < s.header.SeedLength {
			inherited = next
		}
		switch d := e.Data.(type) {
		case *events.Request:
			for n, seq := range d.InputSeqs {
				d.InputSeqs[n] = moved[seq]
			}
			slices.Sort(d.InputSeqs)
			d.SystemSeq, d.ToolsSeq = follow(d.SystemSeq), follow(d.ToolsSeq)
		case *events.Message:
			for n := range d.SourceEventSeqs {
				d.SourceEventSeqs[n] += e.Seq - old
			}
		}
	}
	s.header.SeedLength = inherited
}
