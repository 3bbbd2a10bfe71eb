//go:build !linux && !darwin && !freebsd && !windows

package recorder

// diskSpace is unknown on this system.
func diskSpace(string) (size, free int64) { return 0, 0 }
