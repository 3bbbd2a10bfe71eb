package recorder_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestSearch(t *testing.T) {
	inPieces := func(s mock.Step) mock.Step { s.DeltaSize = 2; return s }
	gate := make(chan struct{})
	defer close(gate)
	w := rig.InMemory(t, mock.Success, inPieces(mock.Say(`İt is "Über" warm in Porto`)),
		inPieces(mock.PartialDisconnect.WithText("an abandoned thought"+strings.Repeat(".", 60))), mock.Success,
		mock.CallTool("book", `{"place":"caf\u00e9"}`), mock.Success, mock.Say("unfinished business").WithGate(gate))
	w.Record()
	w.Ask("1-pruned", "1-pruned")
	w.Prune(0)
	w.Ask("2-retried")
	asked, err := w.Session("3-tool").Ask(w.Ctx, bus.Prompt("Book it."))
	w.Must(err)
	_, err = w.Session("3-tool").Ask(w.Ctx, bus.Request{Messages: []llm.Message{llm.ToolResult(asked.Message.ToolCalls()[0].ID, llm.Text("table seven"))}})
	w.Must(err)
	_, err = w.Session("3-tool").Fork(w.Ctx, bus.ForkOptions{})
	w.Must(err)
	_, err = w.Session("4-live").Send(w.Ctx, bus.Prompt("Go on."))
	w.Must(err)
	w.Eventually("a reply under way is found", func() bool { return len(w.IDs(bus.SessionFilter{Grep: "unfinish"})) == 1 })

	for name, c := range map[string]struct {
		filter bus.SessionFilter
		want   string
	}{
		"a prompt":               {bus.SessionFilter{Grep: "A QUESTION from"}, "2-retried 1-pruned"},
		"with a limit":           {bus.SessionFilter{Grep: "a question", Limit: 1}, "2-retried"},
		"with another filter":    {bus.SessionFilter{Grep: "a question", Code: llm.CodeTransport, Route: "main/m"}, "2-retried"},
		"an abandoned reply":     {bus.SessionFilter{Grep: "abandoned thought"}, "2-retried"},
		"escaped in arguments":   {bus.SessionFilter{Grep: "café"}, "3-tool"},
		"a result, not its fork": {bus.SessionFilter{Grep: "table seven"}, "3-tool"},
		"the file's own words":   {bus.SessionFilter{Grep: "llm/request"}, ""},
		"no pattern":             {bus.SessionFilter{Grep: "a.question"}, ""},
	} {
		if diff := cmp.Diff(strings.Fields(c.want), w.IDs(c.filter), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	found := w.List(bus.SessionFilter{Grep: `"über" WARM`})
	if len(found) != 1 || !found[0].Pruned || *found[0].Match != (control.Match{Call: 1, Before: "İt is ", Text: `"Über" warm`, After: " in Porto"}) {
		t.Errorf("a reply in chunks, in a pruned session: %+v", found)
	}
	for _, err := range w.Bus.Sessions(w.Ctx, bus.SessionFilter{Grep: strings.Repeat("x", 2000)}) {
		if !errors.Is(err, bus.ErrInvalid) {
			t.Errorf("a text that is too long: %v", err)
		}
	}
}

func TestASearchJoinsBlocksAndPassesADamagedLine(t *testing.T) {
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	for _, id := range []string{"1-whole", "2-damaged"} {
		_, err := w.Session(id).Send(w.Ctx, bus.Request{Queue: true, Messages: []llm.Message{llm.User(llm.Text("first")), llm.User(llm.Text("the sky "), llm.Text("is blue"))}})
		w.Must(err)
	}
	w.Record()
	catchUp(w)
	w.Must(os.WriteFile(w.Path("2-damaged"), bytes.Replace(w.Raw("2-damaged"), []byte(`"first"`), []byte(`"first!`), 1), 0o600))
	if diff := cmp.Diff([]string{"2-damaged", "1-whole"}, w.IDs(bus.SessionFilter{Grep: "sky is blue"})); diff != "" {
		t.Error(diff)
	}
}

func TestASearchTakesSeveralPagesAndCanBeCancelled(t *testing.T) {
	const many = 700 // more than one message holds
	w := rig.Unserved(t, topology.Storage{InMemory: true})
	w.Fill("s", many, time.Now())
	w.Record()
	w.Eventually("every page is searched", func() bool { return len(w.IDs(bus.SessionFilter{Grep: "a question"})) == many })
	ctx, cancel := context.WithCancel(w.Ctx)
	defer cancel()
	var (
		seen int
		err  error
	)
	for _, err = range w.Bus.Sessions(ctx, bus.SessionFilter{Grep: "a question"}) {
		seen++
		cancel()
	}
	if !errors.Is(err, context.Canceled) || seen >= many {
		t.Errorf("a cancelled search gave %d sessions, then %v", seen, err)
	}
}
