package console_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/explain"
)

func TestATreeIsOneWaterfallAndObeysNoText(t *testing.T) {
	const tool = "pay\x1b[2J"
	tree := explain.Tree{
		Cost: explain.Cost{Summary: "2.4 s", Tokens: "5 in, 1 out"}, SpanMs: 2400, Sessions: make([]explain.Analysis, 2), Missing: []string{"sub-1"},
		Tools: []explain.ToolTime{{Name: tool, Calls: 1, RunningMs: 400, ApprovalMs: 1200}},
		Rows: []explain.Row{
			{Label: "billing", DurationMs: 2400, Segments: []explain.Segment{{Kind: explain.Tools, DurationMs: 2400}}},
			{Depth: 1, Label: tool, Note: "by \x1b[2J", DurationMs: 1600, Segments: []explain.Segment{
				{Kind: explain.Approval, StartMs: 400, DurationMs: 1200}, {Kind: explain.Tools, StartMs: 1600, DurationMs: 400},
			}},
		},
	}
	want := `2.4 s
tokens, over 2 sessions: 5 in, 1 out
not counted: the sub-agent's session sub-1 has no log

billing             2.400 s  ▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓▓
  pay\x1b[2J        1.600 s      ????????????▓▓▓▓      by \x1b[2J

by tool
  pay\x1b[2J        1 call, 0.400 s running, 1200 ms waiting for a person
`
	var out strings.Builder
	console.ExplainTree(&out, tree, false)
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
