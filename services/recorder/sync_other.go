//go:build !linux

package recorder

// sync puts the entries' files on disk.
func (f files) sync(entries []*entry, name string) error { return f.syncEach(entries, name) }
