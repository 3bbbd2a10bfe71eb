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

func TestBufferedIsTrueOnlyWhileNextWouldNotWait(t *testing.T) {
	f := &Follower{wake: make(chan struct{}, 1), position: 1}
	deliver := func(position int) {
		f.receive(&nats.Msg{Header: nats.Header{
			jetstream.SubjectHeader: {"llmbus.s.chunk"}, jetstream.SequenceHeader: {strconv.Itoa(position)},
			jetstream.ExpectedLastSubjSeqSubjHeader: {"llmbus.s.*"}, headerPrevious: {strconv.Itoa(position - 1)}, HeaderType: {"assistant/chunk"},
		}})
	}
	if deliver(1); f.Buffered() {
		t.Error("a record that has been read already counts as buffered")
	}
	f.inbox = nil
	deliver(2)
	deliver(3)
	for _, want := range []bool{true, false} {
		if r, err := f.Next(t.Context()); err != nil || f.Buffered() != want {
			t.Errorf("after %d (%v): buffered = %v", r.Position, err, !want)
		}
	}
}
