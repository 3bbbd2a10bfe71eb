package main

import (
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/pkg/events"
)

// The committed recording was made against `llmbus mock`, which throttled the first attempt.
// To record against a real model: OPENAI_API_KEY=... LLMBUS_RECORD=1 go test -count=1 -v ./examples/weather
func TestAdviceRestsOnTheForecast(t *testing.T) {
	kit := bustest.Start(t, bustest.Recording("testdata/session.jsonl"), bustest.Ignore(`\d{4}-\d\d-\d\d`))

	outcome, err := advise(t.Context(), kit.Session(), time.Now(), "Do I need a coat in Lisbon?")
	if err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(outcome.Text(), "coat") {
		t.Errorf("answer = %q, want it to speak of a coat", outcome.Text())
	}
	results := kit.Events(t, outcome.Session, events.TypeToolResult)
	if len(results) != 1 {
		t.Fatalf("the agent ran %d tools, want 1", len(results))
	}
	if got := results[0].Data.(*events.ToolResult).Message.Content[0]; got.IsError || got.Content[0].Text != "21 °C, sunny" {
		t.Errorf("tool result = %+v, want Lisbon's forecast", got)
	}
}
