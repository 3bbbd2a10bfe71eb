//go:build !linux && !darwin && !freebsd && !windows

package disk

// Measure knows nothing on this system.
func Measure(string) Usage { return Usage{} }
