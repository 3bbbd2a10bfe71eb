//go:build !linux && !darwin && !freebsd && !windows

package disk

// Space is unknown on this system.
func Space(string) (size, free int64) { return 0, 0 }
