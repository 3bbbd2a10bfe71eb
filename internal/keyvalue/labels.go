// Package keyvalue parses labels as flags, headers and query strings give them.
package keyvalue

import (
	"fmt"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

// ParseLabels reads labels written as key=value.
func ParseLabels(pairs []string) (events.Labels, error) {
	var l events.Labels
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("bad label %.40q: want key=value", pair)
		}
		if l == nil {
			l = events.Labels{}
		}
		l[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return l, l.Validate()
}
