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
	USD USD `json:"costUsd"`
	// Unknown counts the attempts whose cost is unknown, wholly or in part.
	Unknown int `json:"costUnknown,omitempty"`
}

// Add returns the sum of two totals.
func (t Total) Add(u Total) Total { return Total{t.USD.Add(u.USD), t.Unknown + u.Unknown} }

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
