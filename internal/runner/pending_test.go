package runner

import (
	"errors"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
)

// A tool may tell the model its key, and the model chooses the ids of its calls.
func TestAKeyNeverPicksTheCallThatHasItAsItsID(t *testing.T) {
	const key = "0123456789abcdefghjkmnpq"
	meant := Pending{For: events.WaitApproval, Key: key, ID: "call_1"}
	other := Pending{For: events.WaitApproval, Key: "zyxwvtsrqpnmkjhgfedcba98", ID: key}
	for _, name := range []string{key, "call_1"} {
		if got, err := pick([]Pending{other, meant}, events.WaitApproval, name); err != nil || got.Key != key {
			t.Errorf("%s picked %+v, %v", name, got, err)
		}
	}
	if got, err := pick([]Pending{other}, events.WaitApproval, key); !errors.Is(err, ErrNoToolCall) {
		t.Errorf("once its call is answered, the key picked %+v, %v", got, err)
	}
}
