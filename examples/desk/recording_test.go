package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
)

// script answers by what a request says, since the two sub-agents ask in any order.
var script = []mock.Step{
	mock.When("cheap", mock.Say(`{"spam": true, "urgent": false}`)),
	mock.When("Triage this", mock.Say(`{"spam": false, "urgent": true}`)),
	mock.When("You resolve", mock.CallTools(
		mock.ToolCall{Name: "billing", Arguments: `{"task": "What was order A1 charged?"}`},
		mock.ToolCall{Name: "shipping", Arguments: `{"task": "Where is the parcel of order A1?"}`},
	)),
	mock.When("what an order was charged.", mock.CallTool("find_order", `{"id": "A1"}`)),
	mock.When("what an order was charged.", mock.Say("It was charged 4900 cents.")),
	mock.When("where a parcel is.", mock.CallTool("find_order", `{"id": "A1"}`)),
	mock.When("where a parcel is.", mock.Say("It was lost in transit.")),
	mock.When("You resolve", mock.CallTool("refund", `{"order": "A1", "cents": 4900}`)),
	mock.When("You resolve", mock.Say("Your parcel was lost in transit, so we have refunded $49.00.")),
}

func TestRecordingAgainChangesOnlyWhatChanged(t *testing.T) {
	dir := t.TempDir()
	record := func(mode, spam string, calls int) map[string]string {
		t.Run(mode, func(t *testing.T) { // the recording is written when this ends
			t.Setenv(bustest.RecordVariable, mode)
			kit := bustest.Start(t, bustest.Recording(dir), bustest.Mock(script...))
			resolveTickets(t, kit, spam)
			if got := len(kit.Mock.Requests()); got != calls {
				t.Errorf("the provider got %d calls, want %d", got, calls)
			}
		})
		files := map[string]string{}
		entries, err := os.ReadDir(dir)
		check(t, err)
		for _, entry := range entries {
			text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			check(t, err)
			files[entry.Name()] = string(text)
		}
		return files
	}
	first := record("all", "Buy cheap watches!", len(script))
	if diff := cmp.Diff(first, record("all", "Buy cheap watches!", len(script))); diff != "" {
		t.Errorf("recording again changed:\n%s", diff)
	}
	changed := 0
	for name, text := range record("missing", "Buy cheap pens!", 1) {
		if text != first[name] {
			changed++
		}
	}
	if changed != 1 {
		t.Errorf("one new prompt changed %d files", changed)
	}
}
