package assembler_test

import (
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

func TestAnEvictedSessionIsNotReadAgainForEveryRun(t *testing.T) {
	t.Parallel()
	text := strings.Repeat("word ", 40)
	reply := mock.SlowSuccess.WithText(text).WithPace(20 * time.Millisecond)
	reply.DeltaSize = len("word ")
	w := rig.Idle(t, "", reply)
	w.Start("retrier", "caller")
	own := w.Journal()
	w.Run(host.Pipeline{Journal: own}, "assembler")
	objectReads, err := own.Conn().SubscribeSync("$JS.API.CONSUMER.CREATE.OBJ_" + own.Names().Objects() + ".>")
	w.Must(err)
	w.Must(own.Conn().Flush())

	session := w.Bus.NewSession(nil)
	call := rig.Send(t, session, bus.Prompt(strings.Repeat("x", 800<<10)))
	for _, err := range call.Updates(rig.Context(t)) {
		w.Must(err)
		own.Forget(session.ID())
	}
	rig.WantText(t, call, text, 1)
	// The caller reads the prompt too. The assembler does at the first run and the last, and may race with an eviction.
	if n, _, err := objectReads.Pending(); err != nil || n == 0 || n > 8 {
		t.Errorf("the prompt was read %d times, %v", n, err)
	}
}
