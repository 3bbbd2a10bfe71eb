package wire

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goccy/go-json"
)

// Object is a JSON object whose values are kept as they were written.
type Object map[string]json.RawMessage

func withExtra(body, extra []byte, d Dialect) ([]byte, error) {
	fields := slices.Collect(maps.Keys(Read[Object](extra)))
	for _, name := range d.Reserved {
		// Servers written in Go read field names in any case.
		if slices.ContainsFunc(fields, func(field string) bool { return strings.EqualFold(field, name) }) {
			return nil, fmt.Errorf("options.extra[%s] may not set %q", d.Name, name)
		}
	}
	return merge(body, extra), nil
}

// merge lays patch over base: objects merge, arrays append, null removes, and anything else replaces.
func merge(base, patch json.RawMessage) json.RawMessage {
	patch = bytes.TrimSpace(patch)
	switch {
	case len(base) == 0 || base[0] != patch[0]:
		return patch
	case base[0] == '[':
		return Marshal(append(Read[[]json.RawMessage](base), Read[[]json.RawMessage](patch)...))
	case base[0] == '{':
		merged := Read[Object](base)
		for name, value := range Read[Object](patch) {
			if string(value) == "null" {
				delete(merged, name)
			} else {
				merged[name] = merge(merged[name], value)
			}
		}
		return Marshal(merged)
	default:
		return patch
	}
}
