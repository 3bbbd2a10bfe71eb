package topology

import (
	"fmt"
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
)

// ValidateFilter refuses a subject filter that no event of the namespace could match.
func (n Names) ValidateFilter(filter string) error {
	session, kind := events.SplitSubject(filter)
	validSession := session == "*" || events.ValidateID("session", session) == nil
	validKind := slices.Contains(append(events.Kinds(), events.KindAny, ">"), kind)
	if filter == string(n.Namespace)+".>" || validSession && validKind && filter == n.Subject(session, kind) {
		return nil
	}
	return fmt.Errorf("bad subject %.200q: want %s, where the kind is input, chunk, retry, outcome, run or approval, and either may be *", filter, n.Subject("<session>", "<kind>"))
}
