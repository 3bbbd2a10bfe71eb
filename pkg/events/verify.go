package events

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
)

// maxBreaches is how many a Report lists. The rest are only counted.
const maxBreaches = 1000

// Breach is a broken rule, or a line that cannot be read.
type Breach struct {
	// Line is in the file that was read; for a session, in its export.
	Line    int
	Problem string
}

func (b Breach) Error() string { return fmt.Sprintf("line %d: %s", b.Line, b.Problem) }

// Is reports that a Breach is an ErrBreach.
func (Breach) Is(target error) bool { return target == ErrBreach }

// Report is what Verify found.
type Report struct {
	Header *Header // without its seed; nil if the log has none
	// Events counts seqs, so each chunk is one. The counts include what a fork inherited.
	Events   int64
	Calls    int // in a log of DeepSeek Harness, steps
	Messages int
	// UnderWay is the call that has no outcome where the log ends, which is no breach.
	UnderWay *CallRef

	Breaches []Breach
	Unlisted int // further breaches
	// Unread says why the rest of the log could not be read: the store failed, say, or the format is newer.
	Unread error
}

// Err returns nil if the whole log was read and keeps every rule.
func (r Report) Err() error {
	errs := []error{r.Unread}
	for _, b := range r.Breaches {
		errs = append(errs, b)
	}
	return errors.Join(errs...)
}

// Verify checks a log against its rules, llmbus's or DeepSeek Harness's as its
// header says, and derives each message again from its chunks. It goes on after
// a breach, but after an event that is missing or out of place it reports
// nothing more until the next call, since that would only be a consequence.
func Verify(log iter.Seq2[Event, error]) Report {
	var v verifier
	v.readAll(log)
	switch {
	case v.Unread != nil:
	case v.rules == nil:
		if len(v.Breaches) == 0 {
			v.record(1, "the log is empty")
		}
	default:
		if v.next < v.Header.SeedLength {
			v.record(v.lastLine, fmt.Sprintf("the log ends at seq %d, short of its seedLength of %d", v.next, v.Header.SeedLength))
		}
		v.UnderWay = v.rules.underWay()
	}
	return v.Report
}

// rules checks one kind of log, llmbus's or the Harness's. It gets every event after the header.
type rules interface {
	check(e Event)
	underWay() *CallRef
}

type verifier struct {
	Report
	rules rules
	next  int64

	line, lastLine int  // the first and the last line of the current event
	afterDamage    bool // the previous line was unreadable, so a gap in the seqs is not reported again
	// muted suppresses breaches from an event that is missing or out of place until the next call.
	muted bool
}

// readAll checks the events of log, and reports whether verifying can go on.
func (v *verifier) readAll(log iter.Seq2[Event, error]) bool {
	for e, err := range log {
		damage, damaged := errors.AsType[*LineError](err)
		switch {
		case damaged && !errors.Is(err, ErrNewerFormat):
			v.record(damage.Line, damage.Err.Error())
			v.afterDamage, v.muted = true, true
		case err != nil:
			v.Unread = err
			return false
		case !v.take(e):
			return false
		}
	}
	return true
}

func (v *verifier) take(e Event) bool {
	if pruned, ok := e.Data.(*Pruned); ok {
		if v.rules == nil || pruned.Length != v.next {
			v.Unread = errors.New("the session has been pruned: verify its file")
		}
		return v.Unread == nil
	}
	v.locate(e)
	header, isHeader := e.Data.(*Header)
	switch {
	case isHeader && v.rules == nil:
		return v.open(header)
	case isHeader:
		v.record(v.line, "a second header: a log has one")
		return false
	case v.rules == nil:
		v.record(v.line, fmt.Sprintf("a log begins with its header, not with %.140s", e.Type()))
		return false
	}
	if e.Seq != v.next && !v.afterDamage {
		v.record(v.line, fmt.Sprintf("seq %d is %v: want %d", e.Seq, ErrOutOfOrder, v.next))
		v.muted = true
	}
	v.next, v.afterDamage = e.NextSeq(), false
	v.Events += v.next - e.Seq
	v.rules.check(e)
	return true
}

// locate sets the current line: the event's own, or where AppendLines would write it.
func (v *verifier) locate(e Event) {
	v.line = cmp.Or(e.Line, v.lastLine+1)
	v.lastLine = v.line
	if run, ok := e.Data.(*Run); ok && !e.Packed {
		v.lastLine += len(run.Chunks) - 1
	}
}

func (v *verifier) open(h *Header) bool {
	v.Header = h.withoutSeed()
	if h.IsHarness() {
		v.rules = &harnessRules{verifier: v}
	} else {
		v.rules = newOwnRules(v)
	}
	return v.readAll(h.Inherited())
}

func (v *verifier) record(line int, problem string) {
	if len(v.Breaches) == maxBreaches {
		v.Unlisted++
		return
	}
	v.Breaches = append(v.Breaches, Breach{line, problem})
}

// require records a breach of the current event unless ok.
func (v *verifier) require(ok bool, format string, args ...any) {
	if !ok && !v.muted {
		v.record(v.line, fmt.Sprintf(format, args...))
	}
}

// reportAndMute records a breach after which the rest of the call cannot be checked.
func (v *verifier) reportAndMute(format string, args ...any) {
	v.require(false, format, args...)
	v.muted = true
}
