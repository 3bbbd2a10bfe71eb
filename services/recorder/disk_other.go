//go:build !linux && !darwin && !freebsd && !windows

package recorder

// DiskSpace is unknown on this system.
func DiskSpace(string) (size, free int64) { return 0, 0 }
