package wire

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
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
	return rawjson.Merge(body, extra), nil
}
