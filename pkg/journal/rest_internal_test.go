package journal

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func TestADeliveryThatOverlapsAnEchoHoldsTheConsumerBack(t *testing.T) {
	echo := newEcho(10)
	l := &loop{slots: make(chan struct{}, 1), held: map[jetstream.Msg]time.Time{}, handOver: handOver{echo, 10, map[uint64]bool{}}}
	release, _ := l.hold(t.Context(), nil, 12)
	echo.took([]Record{{Position: 20}})
	if echo.done() != 11 || echo.finished(12) || !echo.finished(13) || echo.finished(21) || !l.handOver.pulled[12] {
		t.Errorf("with 12 under way: done up to %d, and holding %v", echo.done(), echo.held)
	}
	if release(nil); echo.done() != 20 || !echo.finished(12) {
		t.Errorf("with nothing under way: done up to %d", echo.done())
	}
}
