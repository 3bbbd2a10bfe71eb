package worker

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
)

func TestAConsumerThatIsMissingForAMomentIsNotDeleted(t *testing.T) {
	var missing absence
	now := time.Now()
	for i, step := range []struct {
		after   time.Duration
		err     error
		deleted bool
	}{
		{0, jetstream.ErrConsumerNotFound, false},
		{5 * time.Second, jetstream.ErrConsumerNotFound, false},
		{time.Second, nil, false},
		{time.Hour, jetstream.ErrConsumerNotFound, false},
		{natsconn.MaxOutage, jetstream.ErrConsumerNotFound, true},
		{0, jetstream.ErrConsumerDeleted, true},
	} {
		now = now.Add(step.after)
		if got := missing.provesDeletion(step.err, now); got != step.deleted {
			t.Errorf("step %d: deleted = %t", i, got)
		}
	}
}
