package bustest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/internal/export"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func TestARedactedExportWithAForkAndASubAgentIsARecording(t *testing.T) {
	const rule = `card \d+=>a card`
	refunds := 0
	refund := bus.NewTool("refund", "", func(context.Context, struct{}) (string, error) {
		refunds++
		return "refunded to card 4242", nil
	})
	agent := bus.Agent{Tools: []bus.Tool{bus.Agent{Name: "billing", Tools: []bus.Tool{refund}}.AsTool("")}}
	serve := func(kit *bustest.Kit) (answers string, sessions []*bus.Session) {
		ticket := kit.Session()
		first, _ := agent.Run(t.Context(), ticket, bus.Prompt("Refund card 4242"))
		fork, err := ticket.Fork(t.Context(), bus.ForkOptions{})
		if err != nil {
			t.Fatal(err)
		}
		second, _ := fork.Ask(t.Context(), bus.Prompt("Sum it up"))
		child, _ := kit.Client.Session(kit.Events(t, ticket.ID(), events.TypeToolCall)[0].Data.(*events.ToolCall).Child, nil)
		return first.Text() + ", " + second.Text(), []*bus.Session{ticket, fork, child}
	}
	_, sessions := serve(bustest.Start(t, bustest.Mock(
		mock.CallTool("billing", `{"task":"card 4242"}`), mock.CallTool("refund", `{}`), mock.Say("done"), mock.Say("it is on card 4242"), mock.Say("refunded"),
	)))
	var logs []export.Log
	for _, s := range sessions {
		logs = append(logs, s.Events(t.Context()))
	}
	dir := t.TempDir()
	redactor, _ := redact.New([]string{rule}, nil)
	if _, err := (export.Format{Redactor: redactor, Packed: true}).Folder(dir, logs); err != nil || strings.Contains(fmt.Sprint(contents(t, dir)), "card 4242") {
		t.Fatalf("the export failed, or has the card: %v", err)
	}

	answers, _ := serve(bustest.Start(t, bustest.Recording(dir), bustest.Redact(rule), bustest.RecordedTools(), bustest.Speed(100)))
	if answers != "it is on a card, refunded" || refunds != 1 {
		t.Errorf("the replay said %q, and there were %d refunds in all", answers, refunds)
	}

	t.Setenv(bustest.RecordVariable, "missing")
	observe(t, func(t testing.TB) {
		kit := bustest.Start(t, bustest.Recording(dir), bustest.Redact(rule), bustest.RecordedTools(), bustest.Mock(mock.AuthError))
		_, _ = agent.Run(t.Context(), kit.Session(), bus.Prompt("Refund card 4242"))
	}).want(false, "0 new calls, 4 kept, 1 dropped")
	if files := contents(t, dir); len(files) != 2 || files["session.jsonl"] == "" || files["session.1.jsonl"] == "" {
		t.Errorf("after recording over the export, the files are %v", files)
	}
}
