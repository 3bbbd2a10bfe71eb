package explain

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
)

// Tree is a session explained together with its sub-agents.
type Tree struct {
	Session string `json:"session"`
	// Cost has the session's own time, within which its sub-agents ran, and the tokens of all.
	Cost
	Tools []ToolTime `json:"tools,omitempty"`
	// SpanMs is the length of the waterfall, idle time included.
	SpanMs Ms    `json:"spanMs"`
	Rows   []Row `json:"rows"`
	// Sessions are the session's own analysis, then those of its sub-agents.
	Sessions []Analysis `json:"sessions"`
	// Missing names the sub-agents' sessions that have no log, and so are not counted.
	Missing []string `json:"missing,omitempty"`
}

// Row is a model call or a tool call in a tree's waterfall. A sub-agent's rows follow the tool call that they serve.
type Row struct {
	Depth   int    `json:"depth"`
	Session string `json:"session"`
	Label   string `json:"label"`
	Note    string `json:"note,omitempty"`
	// DurationMs is the sum of the Segments, which count from the tree's start.
	DurationMs Ms        `json:"durationMs"`
	Segments   []Segment `json:"segments"`
	// Call or ToolCall is what the row shows, in one of the tree's Sessions. A wait for a worker has neither.
	Call     *Call     `json:"-"`
	ToolCall *ToolCall `json:"-"`
}

// LogTree is [Log] for a session and all its sub-agents. read returns a session's log, and an empty one if there is none.
func LogTree(session string, read func(session string) iter.Seq2[events.Event, error], now func() time.Time) (Tree, error) {
	return NewTree(session, func(session string) (Analysis, error) { return Log(read(session), now) })
}

// NewTree is [LogTree] for logs that are analyzed already. For a session with no log, analyze returns an Analysis with no Session.
func NewTree(session string, analyze func(session string) (Analysis, error)) (Tree, error) {
	root, err := analyze(session)
	if err != nil {
		return Tree{}, err
	}
	b := treeBuilder{Tree: Tree{Session: session, Rows: []Row{}}, analyze: analyze, seen: map[string]bool{session: true}}
	if err := b.add(root, 0); err != nil {
		return Tree{}, err
	}
	b.alignRows(root.Timed)
	b.total(root)
	return b.Tree, nil
}

// treeBuilder collects rows whose segments count from the Unix epoch, until alignRows.
type treeBuilder struct {
	Tree
	analyze func(string) (Analysis, error)
	seen    map[string]bool
}

func (b *treeBuilder) add(a Analysis, depth int) error {
	b.Sessions = append(b.Sessions, a)
	at := Row{Depth: depth, Session: a.Session}
	for i, call := range a.Calls {
		if err := b.addGap(at, call.Before); err != nil {
			return err
		}
		row := at
		row.Call = &a.Calls[i]
		b.addRow(row, fmt.Sprintf("turn %d, step %d", call.Turn, call.Step), callNote(call), call.StartedAt, call.Segments)
	}
	return b.addGap(at, a.After)
}

func (b *treeBuilder) addGap(at Row, gap *Gap) error {
	if gap == nil {
		return nil
	}
	if gap.Kind == Worker && gap.DurationMs >= tenth {
		b.addRow(at, tally{}.phrase(Worker), "", gap.StartedAt, []Segment{{Kind: Worker, DurationMs: gap.Parts[Worker], StartMs: gap.Parts[Idle]}})
	}
	for i, call := range gap.ToolCalls {
		row := at
		row.ToolCall = &gap.ToolCalls[i]
		b.addRow(row, call.Name, call.Note(), gap.StartedAt, call.Segments)
		if call.Child == "" || b.seen[call.Child] {
			continue
		}
		b.seen[call.Child] = true
		child, err := b.analyze(call.Child)
		switch {
		case err != nil:
			err = fmt.Errorf("sub-agent's session %.140q: %w", call.Child, err)
		case child.Session == "":
			b.Missing = append(b.Missing, call.Child)
		default:
			err = b.add(child, at.Depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *treeBuilder) addRow(row Row, label, note string, startedAt int64, segments []Segment) {
	row.Label, row.Note, row.Segments = label, note, slices.Clone(segments)
	for i := range row.Segments {
		row.Segments[i].StartMs += Ms(startedAt)
		row.DurationMs += row.Segments[i].DurationMs
	}
	b.Rows = append(b.Rows, row)
}

// alignRows makes every segment count from the earliest.
func (b *treeBuilder) alignRows(timed bool) {
	var all []*Segment
	for i := range b.Rows {
		if !timed {
			b.Rows[i].DurationMs, b.Rows[i].Segments = Unknown, []Segment{}
		}
		for j := range b.Rows[i].Segments {
			all = append(all, &b.Rows[i].Segments[j])
		}
	}
	if len(all) == 0 {
		return
	}
	origin := slices.MinFunc(all, func(a, b *Segment) int { return cmp.Compare(a.StartMs, b.StartMs) }).StartMs
	for _, s := range all {
		s.StartMs -= origin
		b.SpanMs = max(b.SpanMs, s.StartMs+s.DurationMs)
	}
}

func (b *treeBuilder) total(root Analysis) {
	whole := Analysis{Timed: root.Timed}
	var gaps []*Gap
	for _, a := range b.Sessions {
		whole.Calls, gaps = append(whole.Calls, a.Calls...), append(gaps, a.gaps()...)
	}
	whole.total()
	b.Cost, b.Tools = whole.Cost, timeByTool(gaps)
	b.Summary, b.TotalMs, b.Parts = root.Summary, root.TotalMs, root.Parts
}

func callNote(call Call) string {
	var said []string
	if n := len(call.Attempts); n > 1 {
		said = append(said, fmt.Sprintf("%d attempts", n))
	}
	if call.Tokens != "" {
		said = append(said, call.Tokens)
	}
	if call.Money != "" {
		said = append(said, call.Bill.Cost().Display())
	}
	return strings.TrimPrefix(strings.Join(said, "; ")+count([]Call{call}).ending([]Call{call}), "; ")
}

// Note says what a tool call's time went on, unless it simply ran, and how it ended.
func (c ToolCall) Note() string {
	var said []string
	for _, s := range c.Segments {
		text := s.Note
		if s.Kind != Tools || len(c.Segments) > 1 {
			text = s.DurationMs.String() + " " + s.Label
			if s.Note != "" {
				text += " (" + s.Note + ")"
			}
		}
		said = append(said, text)
	}
	return strings.Join(said, ", ")
}
