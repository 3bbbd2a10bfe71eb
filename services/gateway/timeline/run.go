package timeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

// runExcerptBytes is less than a call's own page has, since a run is sent whole.
const runExcerptBytes = 2 << 10

var errNoRun = errors.New("no such run")

// runFrame is one run of an agent, with its sub-agents, as it stands.
type runFrame struct {
	runFacts
	explain.Cost
	SpanMs    explain.Ms `json:"spanMs"`
	Rows      []runRow   `json:"rows"`
	Approvals []approval `json:"approvals"`
	Missing   []string   `json:"missing,omitempty"`
	Archived  bool       `json:"archived"`
}

type runFacts struct {
	ID      string        `json:"id"`
	Agent   string        `json:"agent,omitempty"`
	State   explain.State `json:"state"`
	Failure *llm.Failure  `json:"failure,omitempty"`
	Labels  events.Labels `json:"labels,omitempty"`
	// Root is set in a sub-agent's run.
	Root *events.RunLink `json:"root,omitempty"`
	// Earlier and Later are the ids of the session's runs on either side.
	Earlier string `json:"earlier,omitempty"`
	Later   string `json:"later,omitempty"`

	firstCall int // the index of its first step among the session's calls
}

// runRow is a row of the waterfall, with what went in and what came out.
type runRow struct {
	explain.Row
	ID     string            `json:"id"`
	Call   *int              `json:"call,omitempty"` // a step's index among its session's calls
	Step   int               `json:"step,omitempty"`
	IsTool bool              `json:"isTool,omitempty"`
	Input  []explain.Excerpt `json:"input,omitempty"`
	Output []explain.Excerpt `json:"output,omitempty"`
}

// runFold analyzes one run of a session as if that were its whole log.
type runFold struct {
	want     string // its id, or empty for the latest
	analyzer explain.Analyzer
	facts    runFacts

	header *events.Header
	prompt []events.Event // the messages since the last call
	calls  int
	latest string // the id of the latest run
}

func newRunFold(id string) *runFold { return &runFold{want: id} }

func (f *runFold) Add(e events.Event) {
	if header, ok := e.Data.(*events.Header); ok {
		f.header = header
	}
	if f.header == nil || e.Seq < f.header.SeedLength {
		return
	}
	switch d := e.Data.(type) {
	case *events.UserMessage:
		f.prompt = append(f.prompt, e)
	case *events.Request:
		f.prompt, f.calls = nil, f.calls+1
	case *events.RunStarted:
		f.start(d)
	case *events.RunResumed:
		if d.RunID == f.facts.ID {
			f.facts.State, f.facts.Failure = explain.Running, nil
		}
	}
	if f.facts.State != explain.Running {
		return
	}
	f.analyzer.Add(e)
	if ended, ok := e.Data.(*events.RunEnded); ok {
		f.facts.State, f.facts.Failure = stateAfter(ended.Failure), ended.Failure
	}
}

func (f *runFold) start(run *events.RunStarted) {
	if f.want == "" || f.want == run.RunID {
		f.facts = runFacts{ID: run.RunID, Agent: run.Agent, State: explain.Running, Labels: run.Labels, Root: run.Root, Earlier: f.latest, firstCall: f.calls}
		f.analyzer = explain.Analyzer{Quote: func(int) int { return runExcerptBytes }}
		for _, e := range slices.Insert(f.prompt, 0, events.Event{Data: f.header}) {
			f.analyzer.Add(e)
		}
	} else if f.facts.ID != "" {
		f.facts.Later = cmp.Or(f.facts.Later, run.RunID)
	}
	f.latest, f.prompt = run.RunID, nil
}

// stateAfter gives the word for how a call or a run ended.
func stateAfter(failure *llm.Failure) explain.State {
	switch {
	case failure == nil:
		return explain.Succeeded
	case llm.FailedChunk(failure).Reason.Kind == llm.FinishAborted:
		return explain.Cancelled
	default:
		return explain.GaveUp
	}
}

// run answers with the run that the address names, or else with the session's latest.
func (s server) run(w *reply, r *http.Request, session *bus.Session) error {
	ctx, now := r.Context(), time.Now()
	var (
		frame runFrame
		root  explain.Analysis
	)
	err := s.runs.view(ctx, session.ID(), r.URL.Query().Get("run"), func(f *runFold, archived bool) {
		root, frame.runFacts, frame.Archived = f.analyzer.Analysis(now), f.facts, archived
	})
	if err != nil {
		return err
	}
	if frame.ID == "" {
		return fmt.Errorf("session %s: %w", session.ID(), errNoRun)
	}
	tree, err := explain.NewTree(session.ID(), func(id string) (explain.Analysis, error) {
		if id == session.ID() {
			return root, nil
		}
		return s.subAgent(ctx, id, now)
	})
	if err == nil && frame.State == explain.Running {
		frame.Approvals, err = s.approvalsOf(ctx, session)
	}
	if err != nil {
		return err
	}
	frame.Cost, frame.SpanMs, frame.Missing, frame.Rows = tree.Cost, tree.SpanMs, tree.Missing, rowsOf(tree, frame.firstCall)
	return w.send(frame)
}

// subAgent returns an empty analysis for a session that has yet to begin or is gone, even if another client now has its id.
func (s server) subAgent(ctx context.Context, id string, now time.Time) (a explain.Analysis, err error) {
	err = s.runs.view(ctx, id, "", func(f *runFold, _ bool) {
		if f.header != nil && gateway.PrincipalOf(ctx).Sees(f.header) {
			a = f.analyzer.Analysis(now)
		}
	})
	if isGone(err) {
		return a, nil
	}
	return a, err
}

func isGone(err error) bool { return errors.Is(err, bus.ErrNoSession) || errors.Is(err, bus.ErrPruned) }

func rowsOf(tree explain.Tree, firstCall int) []runRow {
	rows, calls := make([]runRow, len(tree.Rows)), map[string]int{tree.Session: firstCall}
	for i, row := range tree.Rows {
		shown := runRow{Row: row, ID: fmt.Sprint("wait-", row.Session, "-", calls[row.Session])}
		if tool := row.ToolCall; tool != nil {
			shown.ID, shown.IsTool, shown.Input, shown.Output = "tool-"+tool.Key, true, tool.Input, tool.Output
		}
		if call := row.Call; call != nil {
			shown.ID, shown.Call, shown.Step = fmt.Sprint("step-", row.Session, "-", call.Seq), new(calls[row.Session]), call.Step
			calls[row.Session]++
			// The tools' own rows have their results.
			shown.Input = slices.DeleteFunc(slices.Clone(call.Input), func(x explain.Excerpt) bool { return x.Type == llm.BlockToolResult && !x.IsError })
			if n := len(call.Attempts); n > 0 && call.Attempts[n-1].Failure == nil {
				shown.Output = call.Attempts[n-1].Output
			}
		}
		rows[i] = shown
	}
	return rows
}
