package keyvalue_test

import (
	"maps"
	"testing"

	"github.com/llmbus/llmbus/internal/keyvalue"
	"github.com/llmbus/llmbus/pkg/events"
)

func TestParseLabels(t *testing.T) {
	got, err := keyvalue.ParseLabels([]string{" team = a ", "query=x=y", "empty="})
	if want := (events.Labels{"team": "a", "query": "x=y", "empty": ""}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, pair := range []string{"team", "=a", "k=\xff"} {
		if _, err := keyvalue.ParseLabels([]string{pair}); err == nil {
			t.Errorf("%q is accepted", pair)
		}
	}
}
