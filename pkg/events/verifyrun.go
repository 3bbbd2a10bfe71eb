package events

import "maps"

// standsBetweenCalls reports whether an event has no place inside a call.
func standsBetweenCalls(e Event) bool {
	kind := e.Kind()
	return kind == KindInput || kind == KindRun || kind == KindApproval
}

func (r *ownRules) checkRunStarted(d *RunStarted) {
	r.requireValid(ValidateID("run", d.RunID))
	r.requireValid(d.Labels.Validate())
	r.require(!d.Served || d.Agent != "", "a served run names no agent")
}

func (r *ownRules) checkRunEnded(d *RunEnded) {
	run := r.state.Run
	if run == nil {
		return // the event is the last of a fork's seed
	}
	r.require(d.CallID == run.LastCall && d.Steps == run.Steps,
		"run/ended names call %.140q after %d steps: want %.140q after %d", d.CallID, d.Steps, run.LastCall, run.Steps)
	r.checkBill(d.Cost, run.Spent)
	inherited := r.state.Next <= r.Header.SeedLength // and so it has the parent's labels
	r.require(inherited || maps.Equal(d.Labels, run.Labels), "the labels are not those of the session and the run")
}
