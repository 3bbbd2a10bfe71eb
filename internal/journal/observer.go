package journal

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
)

// AppendObserver is given an event of a call, and the call's state just before it.
// It runs under the session's lock, so it must be quick, and must not change or keep either.
type AppendObserver func(events.Event, *events.Call)

// OnAppend calls f for each event that this journal stores in a call under way.
// An event has one writer, so across all processes it is observed once, or not
// at all if the writer stops before the server's acknowledgement.
func (j *Journal) OnAppend(f AppendObserver) {
	for {
		old := j.onAppend.Load()
		all := []AppendObserver{f}
		if old != nil {
			all = slices.Concat(*old, all)
		}
		if j.onAppend.CompareAndSwap(old, &all) {
			return
		}
	}
}

func (j *Journal) notifyObservers(e events.Event, call *events.Call) {
	if all := j.onAppend.Load(); all != nil && call != nil {
		for _, f := range *all {
			f(e, call)
		}
	}
}
