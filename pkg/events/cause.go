package events

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Cause returns the failure to report for a call whose attempts have all failed: the latest of a route
// that was asked. A fallback that could not express the request must not pass an outage off as the client's mistake.
func (c *Call) Cause() llm.Failure {
	for _, f := range slices.Backward(c.Failures) {
		if f.Failure.Unsupported == "" || f.Failure.Status != 0 {
			return f.Failure
		}
	}
	return c.Failures[0].Failure
}
