package mock

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ParseSequence reads a script such as "partial_disconnect,success".
func ParseSequence(list string) ([]Step, error) {
	var steps []Step
	for i, name := range entries(list) {
		if err := Behaviour(name).check(); err != nil {
			return nil, fmt.Errorf("entry %d of the sequence: %w", i+1, err)
		}
		steps = append(steps, Step{Behaviour: Behaviour(name)})
	}
	if len(steps) == 0 {
		return nil, errors.New("the sequence is empty: want behaviours such as partial_disconnect,success")
	}
	return steps, nil
}

// ParseWeights reads weights such as "success=9,rate_limit=1".
func ParseWeights(list string) (Weights, error) {
	weights := Weights{}
	for _, entry := range entries(list) {
		name, number, _ := strings.Cut(entry, "=")
		weight, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil {
			return nil, fmt.Errorf("weight %q: want behaviour=number", entry)
		}
		b := Behaviour(strings.TrimSpace(name))
		if _, twice := weights[b]; twice {
			return nil, fmt.Errorf("weights name %q twice", b)
		}
		weights[b] = weight
	}
	if err := weights.check(); err != nil {
		return nil, err
	}
	return weights, nil
}

// entries splits a list at commas, ignoring spaces around entries and stray commas.
func entries(list string) []string {
	var found []string
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		if entry != "" {
			found = append(found, entry)
		}
	}
	return found
}
