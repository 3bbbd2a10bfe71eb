package explain

import (
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/pkg/money"
)

// bill sums the attempts that have ended, and says that in words.
func bill(calls []Call) (money.Bill, string) {
	var all, failed money.Total
	for i := range calls {
		for j := range calls[i].Attempts {
			a := &calls[i].Attempts[j]
			if a.Finish == "" {
				continue
			}
			all = all.Add(a.Total())
			if a.Failure != nil {
				failed = failed.Add(a.Total())
			}
		}
	}
	if all.USD.IsZero() {
		return all.Bill(), ""
	}
	said := []string{all.USD.Display()}
	if !failed.USD.IsZero() {
		said = append(said, "failed attempts cost "+failed.USD.Display()+" of that")
	}
	if all.Unknown > 0 {
		said = append(said, english.Plural(all.Unknown, "attempt", "")+" cost an unknown amount more")
	}
	return all.Bill(), strings.Join(said, "; ")
}
