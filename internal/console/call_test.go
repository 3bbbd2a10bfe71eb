package console_test

import (
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/console"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestAnAnswerOnATerminalAndInAPipe(t *testing.T) {
	for _, c := range []struct {
		answer, terminal, pipe string
		noted                  bool
	}{
		{"a,b\r\nc,d\r\n", "a,b\nc,d\n", "a,b\r\nc,d\r\n", false},
		{"\u2067x\u2069\f\t", `\u2067x\u2069\f` + "\t\n", "\u2067x\u2069\f\t\n", false},
		{"\x1b[2J\u009b\ra\r", `\x1b[2J\u009b\ra\r` + "\n", `\x1b[2J\u009b\ra\r` + "\n", true},
	} {
		for live, want := range map[bool]string{true: c.terminal, false: c.pipe} {
			var out, progress strings.Builder
			view := console.CallView{Out: &out, Progress: &progress, Live: live}
			for _, r := range c.answer {
				view.Show(bus.Update{Kind: bus.Streamed, Text: string(r)})
			}
			message := llm.Message{Role: llm.RoleAssistant, Content: []llm.Block{llm.Text(c.answer)}}
			view.Show(bus.Update{Kind: bus.Done, Outcome: &bus.Outcome{Message: &message, Finish: &llm.Finish{Kind: llm.FinishStop}}})
			if out.String() != want || (progress.Len() > 0) != (c.noted && !live) {
				t.Errorf("%q, live %v: got %q and %q, want %q", c.answer, live, &out, &progress, want)
			}
		}
	}
}
