package journal

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
)

// Appended is told of an event of a call, with the call as it stood just before.
// It runs while the session is held, so it must be quick, and change and keep neither.
type Appended func(events.Event, *events.Call)

// OnAppend has f told of each event that this journal stores in a call under
// way. An event has one writer, so across all processes it is told of once, or
// not at all if the writer stops before the server's answer.
func (j *Journal) OnAppend(f Appended) {
	for {
		old := j.onAppend.Load()
		all := []Appended{f}
		if old != nil {
			all = slices.Concat(*old, all)
		}
		if j.onAppend.CompareAndSwap(old, &all) {
			return
		}
	}
}

func (j *Journal) appended(e events.Event, call *events.Call) {
	if all := j.onAppend.Load(); all != nil && call != nil {
		for _, f := range *all {
			f(e, call)
		}
	}
}
