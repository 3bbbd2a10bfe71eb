package topology_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/topology"
)

func TestAFilterMustBeAbleToMatchAnEvent(t *testing.T) {
	for filter, valid := range map[string]bool{
		"llmbus.>": true, "llmbus.*.retry": true, "llmbus.s1.*": true, "llmbus.s1.>": true,
		"": false, ">": false, "llmbus.s1": false, "other.*.retry": false, "llmbus.*.retries": false, "llmbus.a b.*": false, "llmbus.*.*.*": false,
	} {
		if err := topology.NamesOf("").ValidateFilter(filter); (err == nil) != valid {
			t.Errorf("%q gives %v", filter, err)
		}
	}
}
