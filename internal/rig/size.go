package rig

import "testing"

// Size picks the size of a test's input. With -short, as CI runs the race
// detector, it is the small one, which must take the same paths as the full one.
func Size(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}
