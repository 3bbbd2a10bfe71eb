package events

import "github.com/llmbus/llmbus/pkg/money"

// Spent returns the attempt's cost as a sum of one.
func (e *AttemptEnd) Spent() money.Total {
	if e.Replayed { // format 1 has no cost
		return money.Total{}
	}
	return e.Total()
}

// CallSpent returns the cost of all the attempts of the call that an outcome ends.
// Format 1 has no callCost, and so an unknown one.
func CallSpent(outcome Data) (total money.Total) {
	var stored *money.Bill
	switch d := outcome.(type) {
	case *Message:
		if stored = d.CallCost; !d.Replayed {
			total.Unknown = d.Attempt
		}
	case *Failed:
		stored, total.Unknown = d.CallCost, d.Attempt
	}
	if stored != nil {
		return stored.Cost()
	}
	return total
}

// noteSubAgent counts a sub-agent as one unknown cost from its first start, until its result says what it cost.
func (r *RunState) noteSubAgent(c *OpenToolCall) {
	if c.Child() != "" && c.Starts == 1 {
		r.Spent.Unknown++
	}
}

func (r *RunState) settleSubAgent(c OpenToolCall, result *ToolResult) {
	if c.Child() != "" && result.Cost != nil {
		r.Spent = r.Spent.Add(result.Cost.Cost())
		r.Spent.Unknown--
	}
}

// checkBill passes over a bill that is absent, as in format 1 and in a recording.
func (r *ownRules) checkBill(got *money.Bill, want money.Total) {
	if got != nil && got.Cost() != want {
		r.require(false, "the total cost is %s, and its parts give %s", plainJSON(got), plainJSON(want.Bill()))
	}
}
