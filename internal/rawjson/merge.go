package rawjson

import (
	"bytes"
	"maps"
	"math"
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
	left, leftErr := decodeExactly(a)
	right, rightErr := decodeExactly(b)
	return leftErr == nil && rightErr == nil && sameValue(left, right)
}

func decodeExactly(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

func sameValue(a, b any) bool {
	switch left := a.(type) {
	case map[string]any:
		right, ok := b.(map[string]any)
		return ok && maps.EqualFunc(left, right, sameValue)
	case []any:
		right, ok := b.([]any)
		return ok && slices.EqualFunc(left, right, sameValue)
	case json.Number:
		right, ok := b.(json.Number)
		return ok && sameNumber(left, right)
	default:
		return a == b
	}
}

// sameNumber compares by their digits the numbers that are too large for a float64 to tell apart.
func sameNumber(a, b json.Number) bool {
	left, _ := a.Float64() // one that is out of range is infinite
	right, _ := b.Float64()
	return a == b || left == right && math.Abs(left) < 1<<53
}

// Compact returns valid JSON on one line and in valid UTF-8, as a log holds it.
func Compact(text []byte) []byte {
	return bytes.ToValidUTF8(Marshal(json.RawMessage(text)), []byte("\ufffd"))
}
