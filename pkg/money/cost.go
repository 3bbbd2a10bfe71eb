package money

import "fmt"

// Cost is what one attempt cost. The zero value is unknown.
type Cost struct {
	// USD is nil if nothing is known.
	USD *USD `json:"costUsd,omitempty"`
	// Partial says that the attempt cost USD and an unknown amount more.
	Partial bool `json:"costPartial,omitempty"`
}

// Exactly returns a cost that is known in full.
func Exactly(amount USD) Cost { return Cost{USD: &amount} }

// Free returns the cost of an attempt that nobody bills.
func Free() Cost { return Exactly(USD{}) }

// Total returns the cost as a sum of one.
func (c Cost) Total() (t Total) {
	if c.USD != nil {
		t.USD = *c.USD
	}
	if c.USD == nil || c.Partial {
		t.Unknown = 1
	}
	return t
}

// Total is a sum of the costs of attempts.
type Total struct {
	// USD is the sum of all that is known.
	USD USD
	// Unknown counts the attempts whose cost is unknown, wholly or in part.
	Unknown int
}

// Add returns the sum of two totals.
func (t Total) Add(u Total) Total { return Total{t.USD.Add(u.USD), t.Unknown + u.Unknown} }

// Bill is a Total as llmbus reports it, so that what is unknown never reads as $0.
type Bill struct {
	// CostUSD is the sum of all that is known, and nil if that is nothing while something is unknown.
	CostUSD *USD `json:"costUsd,omitempty"`
	// CostUnknown counts the attempts whose cost is unknown, wholly or in part.
	CostUnknown int `json:"costUnknown,omitempty"`
}

// Bill returns the total as it is reported.
func (t Total) Bill() Bill {
	if t.Unknown > 0 && t.USD.IsZero() {
		return Bill{CostUnknown: t.Unknown}
	}
	return Bill{&t.USD, t.Unknown}
}

// Cost returns the bill as a Total, to add up or to display.
func (b Bill) Cost() Total {
	if b.CostUSD == nil {
		return Total{Unknown: b.CostUnknown}
	}
	return Total{*b.CostUSD, b.CostUnknown}
}

// Display returns the total for people, such as "$0.25", "$0.25 + 2 unknown" or "unknown".
func (t Total) Display() string {
	switch {
	case t.Unknown == 0:
		return t.USD.Display()
	case t.USD.IsZero():
		return "unknown"
	default:
		return fmt.Sprintf("%s + %d unknown", t.USD.Display(), t.Unknown)
	}
}
