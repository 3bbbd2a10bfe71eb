package worker_test

import (
	"context"
	"testing"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/worker"
)

func TestAPrivateConsumerEndsWithItsWork(t *testing.T) {
	t.Parallel()
	j := rig.JournalOf(rig.Idle(t, "").Bus)
	consumers := func() (n int) {
		for range j.Stream().ConsumerNames(t.Context()).Name() {
			n++
		}
		return n
	}
	ctx, stop := context.WithCancel(t.Context())
	before, during := consumers(), 0
	err := worker.Run(ctx, j, func() {
		during = consumers()
		stop()
	}, worker.Work{Consumer: j.Names().Requests("s1")})
	if after := consumers(); err != nil || during != before+1 || after != before {
		t.Errorf("%d consumers before, %d during and %d after: %v", before, during, after, err)
	}
}
