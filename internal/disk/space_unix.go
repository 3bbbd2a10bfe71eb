//go:build linux || darwin || freebsd

package disk

import "golang.org/x/sys/unix"

// Measure returns the usage of the file system that holds path, or zeros.
//
//nolint:unconvert // the fields' types differ between systems
func Measure(path string) Usage {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return Usage{}
	}
	block := int64(stat.Bsize)
	return Usage{
		Bytes: int64(stat.Blocks) * block, FreeBytes: int64(stat.Bavail) * block,
		Inodes: int64(stat.Files), FreeInodes: int64(stat.Ffree),
	}
}
