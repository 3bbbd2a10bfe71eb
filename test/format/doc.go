// Package format holds data as each stored format was first written, and tests
// that this version opens, verifies and continues it. The data is never written
// again and the tests are never loosened: a change that fails them breaks users' data.
// They use only the binary and the public packages.
package format
