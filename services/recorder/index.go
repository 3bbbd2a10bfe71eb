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
	byID  map[string]*entry
	byAge []*entry            // oldest first
	bytes atomic.Int64        // of all the files; it may be read without the lock
	dirty map[string]struct{} // the ids of entries that are not saved
	// rewrite asks for a new index file, which is the only way to leave no trace of a removed entry.
	rewrite bool
}

func newIndex(byID map[string]*entry) *index {
	x := &index{byID: byID, dirty: map[string]struct{}{}}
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

func (x *index) search(c control.Cursor) int {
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
		x.byAge[x.search(e.cursor())] = &e
		x.bytes.Add(-old.Size)
	} else {
		x.unlist(old)
		x.byAge = slices.Insert(x.byAge, x.search(e.cursor()), &e)
	}
	x.byID[e.ID], x.dirty[e.ID] = &e, struct{}{}
	x.bytes.Add(e.Size)
}

func (x *index) remove(id string) {
	x.rewrite = x.rewrite || x.byID[id] != nil
	x.unlist(x.byID[id])
	delete(x.byID, id)
	delete(x.dirty, id)
}

func (x *index) unlist(e *entry) {
	if e != nil {
		i := x.search(e.cursor())
		x.byAge = slices.Delete(x.byAge, i, i+1)
		x.bytes.Add(-e.Size)
	}
}

// olderThan yields the entries that follow a cursor, newest first.
func (x *index) olderThan(after control.Cursor) iter.Seq[*entry] {
	end := len(x.byAge)
	if after.ID != "" {
		end = x.search(after)
	}
	return func(yield func(*entry) bool) {
		for _, e := range slices.Backward(x.byAge[:end]) {
			if !yield(e) {
				return
			}
		}
	}
}

// takeDirty returns the entries that changed since it was last called.
func (x *index) takeDirty() []*entry {
	changed := make([]*entry, 0, len(x.dirty))
	for id := range x.dirty {
		changed = append(changed, x.byID[id])
	}
	x.dirty = map[string]struct{}{}
	return changed
}
