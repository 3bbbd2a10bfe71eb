package retention

import (
	"slices"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/control"
)

func TestAWaitingRunKeepsItsFinishedSubAgents(t *testing.T) {
	const now = 1_000_000
	sessions := []control.Summary{
		{ID: "waiting", State: control.SessionAwaitingApproval, CreatedAt: now},
		{ID: "helper", Parent: "waiting", ParentToolCall: "k", State: control.SessionSucceeded, CreatedAt: now},
		{ID: "its-helper", Parent: "helper", ParentToolCall: "k", State: control.SessionSucceeded, CreatedAt: now},
		{ID: "fork", Parent: "waiting", State: control.SessionSucceeded, CreatedAt: now},
		{ID: "of-an-earlier-fork-with-that-id", Parent: "fork", State: control.SessionSucceeded},
	}
	byID := map[string]control.Summary{}
	for _, s := range sessions {
		byID[s.ID] = s
	}
	c := Selection{OlderThan: time.Hour, Forks: true}.within(control.NewFamily(byID), []string{"waiting", "helper", "its-helper", "fork"})
	if !slices.Equal(c.picked, []string{"fork"}) || !slices.Equal(c.busy, []string{"waiting", "helper", "its-helper"}) {
		t.Errorf("picked %v and spared %v", c.picked, c.busy)
	}
}
