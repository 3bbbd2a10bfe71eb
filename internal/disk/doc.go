// Package disk measures the file system that holds a path.
package disk
