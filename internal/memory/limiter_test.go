package memory_test

import (
	"context"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/llmbus/llmbus/internal/memory"
)

func TestLargeWorkIsAdmittedInOrderAndHoldsUpNothingSmaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mib = 1 << 20
		limiter, admitted := memory.NewLimiter(8*mib), make(chan int, 10)
		start := func(size int) (end func()) {
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				release, err := limiter.Acquire(ctx, size)
				defer release()
				if err == nil {
					admitted <- size
					<-ctx.Done()
				}
			}()
			synctest.Wait()
			return cancel
		}
		want := func(sizes ...int) {
			t.Helper()
			synctest.Wait()
			var got []int
			for len(admitted) > 0 {
				got = append(got, <-admitted)
			}
			if !slices.Equal(got, sizes) {
				t.Errorf("admitted %v, want %v", got, sizes)
			}
		}
		first, oversized, leaves := start(4*mib), start(10*mib), start(6*mib)
		start(3 * mib) // it would fit, but others came first
		start(mib)
		start(1)
		want(4*mib, mib, 1)
		leaves()
		first()
		want(10 * mib)
		oversized()
		want(3 * mib)
	})
}

func TestTheTargetIsGOMEMLIMIT(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(5 << 30))
	if got := memory.Target(); got != 5<<30 {
		t.Errorf("target = %d", got)
	}
}
