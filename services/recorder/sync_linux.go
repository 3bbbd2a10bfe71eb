package recorder

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Up to this many files are synced one by one, which is quicker than a whole file system that others write to.
const fewFiles = 32

// sync puts the entries' files on disk. Thousands take one call.
func (f files) sync(entries []*entry, name string) error {
	if len(entries) <= fewFiles {
		return f.syncEach(entries, name)
	}
	root, err := os.Open(f.root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // no file could be written
	} else if err != nil {
		return err
	}
	defer root.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(root.Fd())))
}
