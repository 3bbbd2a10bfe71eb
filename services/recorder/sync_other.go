//go:build !linux

package recorder

// sync puts the entries' files on disk.
func (f files) sync(entries []*entry) error { return f.syncEach(entries) }
