package recording

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
)

// toolResult is what a recorded tool call gave.
type toolResult struct {
	id      string // that the model gave the call
	text    string
	isError bool
	outcome events.ToolOutcome
	takenBy string // the key of the live call that has had it
}

// tools holds the results of a recording's tool calls, by the text of each call.
type tools struct {
	mu      sync.Mutex
	results map[string][]*toolResult

	// While loading: the latest reply's tool calls by id, and those that were started.
	open    map[string]llm.Block
	started map[string]bool
}

func (t *tools) load(e events.Event, matching replayer.Matching) {
	switch d := e.Data.(type) {
	case *events.Header:
		t.open, t.started = map[string]llm.Block{}, map[string]bool{}
	case *events.Message:
		clear(t.started)
		for _, b := range d.Message.Content {
			if b.Type == llm.BlockToolCall {
				t.open[b.ID] = b
			}
		}
	case *events.ToolCall:
		t.started[d.ToolCallID] = true
		if d.Child != "" { // a sub-agent runs, on its own recorded calls
			delete(t.open, d.ToolCallID)
		}
	case *events.ToolResult:
		for _, b := range d.Message.Content {
			// A call that was denied, say, has a result that is not the tool's.
			if call, ok := t.open[b.ToolCallID]; ok && (t.started[call.ID] || d.RunID == "" && d.Outcome == "") {
				t.add(matching.ToolCallText(call.Name, cmp.Or(call.Arguments, "{}")), b, d.Outcome)
			}
		}
	}
}

func (t *tools) add(call string, result llm.Block, outcome events.ToolOutcome) {
	var text strings.Builder
	for _, part := range result.Content {
		text.WriteString(part.Text)
	}
	if t.results == nil {
		t.results = map[string][]*toolResult{}
	}
	t.results[call] = append(t.results[call], &toolResult{id: result.ToolCallID, text: text.String(), isError: result.IsError, outcome: outcome})
}

// take gives each result out once. Among equal calls, that with the same id goes first.
func (t *tools) take(text string, call runner.ToolCall) *toolResult {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, fits := range []func(*toolResult) bool{
		func(r *toolResult) bool { return r.takenBy == call.Key },
		func(r *toolResult) bool { return r.takenBy == "" && r.id == call.ID },
		func(r *toolResult) bool { return r.takenBy == "" },
	} {
		if i := slices.IndexFunc(t.results[text], fits); i >= 0 {
			t.results[text][i].takenBy = call.Key
			return t.results[text][i]
		}
	}
	return nil
}

// RunTool is a runner.ToolFunc that gives a tool's recorded result. It needs Options.Tools.
func (r *Recording) RunTool(ctx context.Context, arguments json.RawMessage) (string, error) {
	call := runner.ToolCallFrom(ctx)
	text := r.Matching.ToolCallText(r.Redactor.Text(call.Name), r.Redactor.Text(string(arguments)))
	switch result, recorded := r.tools.take(text, call), r.tools.results; {
	case result != nil && result.isError:
		return "", recordedError{result}
	case result != nil:
		return result.text, nil
	case len(recorded) == 0:
		return "", r.miss("%s holds no tool's result, and the agent called:\n%s", r.Path, text)
	case len(recorded[text]) > 0:
		return "", r.miss("the agent made this tool call more often than it does in %s:\n%s", r.Path, text)
	default:
		return "", r.miss("no tool call in %s matches this one. The nearest is:\n%s", r.Path, replayer.DiffNearest(slices.Sorted(maps.Keys(recorded)), text))
	}
}

// recordedError has a failed tool's words, and its outcome.
type recordedError struct{ result *toolResult }

func (e recordedError) Error() string { return e.result.text }

func (e recordedError) Unwrap() error {
	return map[events.ToolOutcome]error{events.ToolUnknown: runner.ErrOutcomeUnknown, events.ToolNotRun: runner.ErrNotRun}[e.result.outcome]
}
