package journal

import (
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestAFollowerThatDoesNotReadHoldsBoundedMemory(t *testing.T) {
	f, body := &Follower{wake: make(chan struct{}, 1)}, make([]byte, 100<<10)
	for position := range 1000 {
		f.receive(&nats.Msg{Data: body, Header: nats.Header{
			jetstream.SubjectHeader: {"llmbus.s.chunk"}, jetstream.SequenceHeader: {strconv.Itoa(position + 1)},
			jetstream.ExpectedLastSubjSeqSubjHeader: {"llmbus.s.*"}, headerPrevious: {strconv.Itoa(position)}, HeaderType: {"assistant/chunk"},
		}})
	}
	if held := len(f.inbox) * len(body); held == 0 || held > followBytes+len(body) || !f.behind {
		t.Errorf("holds %d bytes, and knows that it is behind: %v", held, f.behind)
	}
}
