package recorder

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/llmbus/llmbus/internal/control"
)

// index holds an entry for every session of the archive.
type index struct {
	byID    map[string]*entry
	byAge   []*entry     // oldest first
	bytes   atomic.Int64 // of all the files; it may be read without the lock
	unsaved map[string]struct{}
	// reshaped says that entries were removed, which only a whole new index file can record.
	reshaped bool
}

func newIndex(byID map[string]*entry) *index {
	x := &index{byID: byID, unsaved: map[string]struct{}{}}
	x.byAge = slices.AppendSeq(make([]*entry, 0, len(byID)), maps.Values(byID))
	slices.SortFunc(x.byAge, func(a, b *entry) int { return compareAge(a, b.cursor()) })
	for _, e := range x.byAge {
		x.bytes.Add(e.Size)
	}
	return x
}

func compareAge(e *entry, c control.Cursor) int {
	if order := cmp.Compare(e.CreatedAt, c.CreatedAt); order != 0 {
		return order
	}
	return strings.Compare(e.ID, c.ID)
}

func (x *index) place(c control.Cursor) int {
	i, _ := slices.BinarySearchFunc(x.byAge, c, compareAge)
	return i
}

// get returns a copy of the session's entry, or an empty one.
func (x *index) get(id string) entry {
	if e := x.byID[id]; e != nil {
		return *e
	}
	// The id may be part of a message's subject, which the index should not keep alive.
	return entry{ID: strings.Clone(id), State: control.SessionIdle}
}

func (x *index) put(e entry) {
	if old := x.byID[e.ID]; old != nil && old.CreatedAt == e.CreatedAt {
		x.byAge[x.place(e.cursor())] = &e
		x.bytes.Add(-old.Size)
	} else {
		x.unlist(old)
		x.byAge = slices.Insert(x.byAge, x.place(e.cursor()), &e)
	}
	x.byID[e.ID], x.unsaved[e.ID] = &e, struct{}{}
	x.bytes.Add(e.Size)
}

func (x *index) remove(id string) {
	x.reshaped = x.reshaped || x.byID[id] != nil
	x.unlist(x.byID[id])
	delete(x.byID, id)
	delete(x.unsaved, id)
}

func (x *index) unlist(e *entry) {
	if e != nil {
		i := x.place(e.cursor())
		x.byAge = slices.Delete(x.byAge, i, i+1)
		x.bytes.Add(-e.Size)
	}
}

// olderThan yields the entries that follow a cursor, newest first.
func (x *index) olderThan(after control.Cursor) iter.Seq[*entry] {
	end := len(x.byAge)
	if after.ID != "" {
		end = x.place(after)
	}
	return func(yield func(*entry) bool) {
		for i := end - 1; i >= 0 && yield(x.byAge[i]); i-- {
			continue
		}
	}
}

// takeUnsaved returns the entries that changed since it was last called.
func (x *index) takeUnsaved() []*entry {
	changed := make([]*entry, 0, len(x.unsaved))
	for id := range x.unsaved {
		changed = append(changed, x.byID[id])
	}
	x.unsaved = map[string]struct{}{}
	return changed
}
