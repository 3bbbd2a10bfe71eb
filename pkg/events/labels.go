package events

import (
	"fmt"
	"maps"
	"unicode/utf8"
)

// Limits on the labels of one session or call.
const (
	maxLabels      = 32
	maxLabelLength = 256 // bytes of key and value together
)

// Labels tag a session or a call, for filtering and billing.
type Labels map[string]string

// Validate checks the limits on labels.
func (l Labels) Validate() error {
	if len(l) > maxLabels {
		return fmt.Errorf("%d labels: the limit is %d", len(l), maxLabels)
	}
	for key, value := range l {
		switch {
		case key == "" || !utf8.ValidString(key) || !utf8.ValidString(value):
			return fmt.Errorf("label %.40q: want a key, and UTF-8 text", key)
		case len(key)+len(value) > maxLabelLength:
			return fmt.Errorf("label %.40q has %d bytes: the limit is %d", key, len(key)+len(value), maxLabelLength)
		}
	}
	return nil
}

// Has reports whether l holds every label of want.
func (l Labels) Has(want Labels) bool {
	for key, value := range want {
		if got, ok := l[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// With returns l overlaid by more.
func (l Labels) With(more Labels) Labels {
	if len(l) == 0 {
		return more
	}
	merged := maps.Clone(l)
	maps.Copy(merged, more)
	return merged
}
