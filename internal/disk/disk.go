// Package disk measures the file system that holds a path.
package disk

// Usage is the size of a file system and what is free on it. A total is 0 if it is unknown or has no limit.
type Usage struct {
	Bytes, FreeBytes   int64
	Inodes, FreeInodes int64
}
