package rawjson

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/goccy/go-json"
)

// Merge lays a patch over a base: objects merge, arrays append, null removes, and anything else replaces.
func Merge(base, patch []byte) []byte {
	patch = bytes.TrimSpace(patch)
	switch {
	case Is(base, '[') && Is(patch, '['):
		return Array(slices.AppendSeq(slices.Collect(Items(base)), Items(patch))...)
	case Is(base, '{') && Is(patch, '{'):
		return combine([][]byte{base, patch}, func(values [][]byte) []byte {
			if len(values) == 1 {
				return values[0]
			}
			return Merge(values[0], values[len(values)-1])
		}, nullsOf(patch))
	default:
		return patch
	}
}

func nullsOf(object []byte) map[string]bool {
	nulls := map[string]bool{}
	for name, value := range Members(object) {
		if string(value) == "null" {
			nulls[string(name)] = true
		}
	}
	return nulls
}

// Overlay returns the members of all the objects. Of those with one name the last counts, unless it is null.
func Overlay(objects ...[]byte) []byte { return combine(objects, lastNotNull, nil) }

// Fold adds up the pieces of a streamed value: objects by member, arrays by appending. Of anything else the last counts.
func Fold(pieces [][]byte) []byte {
	switch last := lastNotNull(pieces); {
	case len(pieces) == 1:
		return last
	case Is(last, '{'):
		return combine(pieces, Fold, nil)
	case Is(last, '['):
		var items [][]byte
		for _, piece := range pieces {
			items = slices.AppendSeq(items, Items(piece))
		}
		return Array(items...)
	default:
		return last
	}
}

func lastNotNull(values [][]byte) []byte {
	for _, value := range slices.Backward(values) {
		if string(value) != "null" {
			return value
		}
	}
	return []byte("null")
}

// combine returns one object, in which each name that is not left out has what choose makes of its values.
func combine(objects [][]byte, choose func(values [][]byte) []byte, leftOut map[string]bool) []byte {
	var names []string
	values := map[string][][]byte{}
	for _, object := range objects {
		for name, value := range Members(object) {
			if values[string(name)] == nil && !leftOut[string(name)] {
				names = append(names, string(name))
			}
			values[string(name)] = append(values[string(name)], value)
		}
	}
	var combined Object
	for _, name := range names {
		combined.Add(name, choose(values[name]))
	}
	return combined.JSON()
}

// Equal reports whether two JSON texts say the same, whatever their spelling and order of members.
func Equal(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	var left, right any
	return json.Unmarshal(a, &left) == nil && json.Unmarshal(b, &right) == nil && reflect.DeepEqual(left, right)
}

// Compact returns valid JSON on one line and in valid UTF-8, as a log holds it.
func Compact(text []byte) []byte {
	return bytes.ToValidUTF8(Marshal(json.RawMessage(text)), []byte("\ufffd"))
}
