package explain

import (
	"cmp"
	"maps"
	"slices"
)

// ToolTime is what all calls of one tool took. Tools may run at once, so these can add up to more than a session's time.
type ToolTime struct {
	Name       string `json:"name"`
	Calls      int    `json:"calls"`
	RunningMs  Ms     `json:"runningMs"`
	ApprovalMs Ms     `json:"approvalMs"` // waiting for a person
	OutsideMs  Ms     `json:"outsideMs"`  // waiting for a result from outside
}

// gaps returns the session's gaps in order.
func (a *Analysis) gaps() (gaps []*Gap) {
	for i := range a.Calls {
		gaps = append(gaps, a.Calls[i].Before)
	}
	return slices.DeleteFunc(append(gaps, a.After), func(g *Gap) bool { return g == nil })
}

// timeByTool sums the gaps' tool calls by name, the longest running first.
func timeByTool(gaps []*Gap) []ToolTime {
	byName := map[string]ToolTime{}
	for _, gap := range gaps {
		for _, call := range gap.ToolCalls {
			sum := byName[call.Name]
			sum.add(call)
			byName[call.Name] = sum
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b ToolTime) int {
		return cmp.Or(cmp.Compare(b.RunningMs, a.RunningMs), cmp.Compare(a.Name, b.Name))
	})
}

func (t *ToolTime) add(call ToolCall) {
	t.Name = call.Name
	t.Calls++
	for _, s := range call.Segments {
		switch s.Kind {
		case Approval:
			t.ApprovalMs += s.DurationMs
		case Outside:
			t.OutsideMs += s.DurationMs
		default:
			t.RunningMs += s.DurationMs
		}
	}
}
