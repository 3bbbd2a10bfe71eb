package journal

import (
	"context"
	"slices"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/events"
)

// Size is about how many bytes a write adds to the stream, and to the object store.
type Size struct {
	Inline  int64 `json:"inline"`
	Objects int64 `json:"objects"`
}

// Admit says whether there is space for new input, before any of it is stored. release is called once the write has ended.
type Admit func(context.Context, Size) (release func(), err error)

// AdmitWith has all later input admitted, unless the journal already does.
func (j *Journal) AdmitWith(admit Admit) { j.admit.CompareAndSwap(nil, &admit) }

// admitInput lets every event through that brings a call, a run or a session nearer to its end.
func (j *Journal) admitInput(ctx context.Context, decided []events.Event, sealed []events.Envelope) (release func(), err error) {
	admit := j.admit.Load()
	if admit == nil || !slices.ContainsFunc(decided, isNewInput) {
		return func() {}, nil
	}
	var size Size
	for _, envelope := range sealed {
		size.Inline += natsconn.EnvelopeBytes / 4 // what a usual envelope takes
		if len(envelope.Raw) > j.InlineLimit() {
			size.Objects += int64(len(envelope.Raw))
		} else {
			size.Inline += int64(len(envelope.Raw))
		}
	}
	return (*admit)(ctx, size)
}

// isNewInput is false for what a run's tool has returned: the tool has run, and must not run again for want of space.
func isNewInput(e events.Event) bool {
	switch d := e.Data.(type) {
	case *events.Pruned, *events.RunClaimed:
		return false
	case *events.ToolResult:
		return d.RunID == ""
	default:
		return e.Kind() == events.KindInput
	}
}
