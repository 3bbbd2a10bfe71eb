//go:build linux || darwin || freebsd

package disk

import "golang.org/x/sys/unix"

// Space returns the size of the disk that holds path and what is free on it, or zeros.
func Space(path string) (size, free int64) {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0, 0
	}
	block := int64(stat.Bsize) //nolint:unconvert // its type differs between systems
	return int64(stat.Blocks) * block, int64(stat.Bavail) * block
}
