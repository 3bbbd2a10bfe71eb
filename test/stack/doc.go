// Package stack tests llmbus as compose.yaml deploys it: the file itself, the
// NATS permissions, and real processes that are killed, paused and restarted.
// It has no code but its tests. Those on real processes run on Linux, and only
// when LLMBUS_CHAOS is short or full:
//
//	LLMBUS_CHAOS=full go test ./test/stack -v -count=1 -timeout 30m
package stack
