package recorder

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/llmbus/llmbus/internal/disk"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	fileName      = "session.jsonl"
	fileMode      = 0o600
	directoryMode = 0o700
)

// spareInodes are left to the NATS server, which needs new files to purge and to start.
const spareInodes = 16

var (
	errMismatch = errors.New("the file is missing or cut short, or is not the start of the stream's log")
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
)

// Path returns where the recorder of a data directory keeps a session's file.
func Path(data string, namespace events.Namespace, session string) string {
	return filesOf(data, namespace).path(session)
}

// files is the folder of one namespace's session files.
type files struct{ root string }

func filesOf(data string, namespace events.Namespace) files {
	return files{filepath.Join(data, "sessions", string(namespace))}
}

func (f files) folder(id string) string {
	return f.root + string(filepath.Separator) + shard(id) + string(filepath.Separator) + id
}

func (f files) path(id string) string { return f.folder(id) + string(filepath.Separator) + fileName }

// shard spreads sessions over 256 folders. For an id with capitals it also says
// where they stand, so that S1 and s1 never meet on a file system that ignores case.
func shard(id string) string {
	name := hex.EncodeToString([]byte{byte(crc32.ChecksumIEEE([]byte(id)))})
	var capitals big.Int
	for i, c := range id {
		if c >= 'A' && c <= 'Z' {
			capitals.SetBit(&capitals, i, 1)
		}
	}
	if capitals.Sign() != 0 {
		name += "-" + capitals.Text(16)
	}
	return name
}

// write puts lines at an offset of a file. It never overwrites: after a crash
// the file may already have them, and if it has other bytes there, that is errMismatch.
func write(path string, offset int64, lines []byte) (err error) {
	flags := os.O_RDWR | syscall.O_CLOEXEC
	if offset == 0 {
		flags |= os.O_CREATE
		if err := makeFolder(filepath.Dir(path)); err != nil {
			return err
		}
	}
	// os.OpenFile would also offer the file to the poller, which costs as much as the write.
	descriptor, err := syscall.Open(path, flags, fileMode)
	if errors.Is(err, fs.ErrNotExist) {
		return errMismatch
	} else if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(descriptor), path)
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size < offset {
		return cmp.Or(err, errMismatch)
	}
	present := make([]byte, min(size-offset, int64(len(lines))))
	if _, err := file.ReadAt(present, offset); err != nil || !bytes.HasPrefix(lines, present) {
		return cmp.Or(err, errMismatch)
	}
	if _, err = file.WriteAt(lines[len(present):], size); err != nil {
		_ = file.Truncate(size) // a full disk takes part of a write, and half a line helps nobody
	}
	return err
}

func makeFolder(path string) error {
	if os.Mkdir(path, directoryMode) != nil {
		if err := os.MkdirAll(path, directoryMode); err != nil {
			return err
		}
	}
	if usage := disk.Measure(path); usage.Inodes > 0 && usage.FreeInodes < spareInodes {
		_ = os.Remove(path) // if it is empty
		return &fs.PathError{Op: "create", Path: path, Err: errors.New("the file system is out of inodes")}
	}
	return nil
}

// read fills part from offset on. A file that is shorter than its entry says may be another.
func (f files) read(e *entry, offset int64, part []byte) error {
	file, err := os.Open(f.path(e.ID))
	if err == nil {
		defer file.Close()
		_, err = file.ReadAt(make([]byte, 1), e.Size-1)
	}
	if err == nil {
		_, err = file.ReadAt(part, offset)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", f.path(e.ID), errMismatch)
	}
	return err
}

// size is 0 for a file that is not there.
func (f files) size(id string) int64 {
	info, err := os.Stat(f.path(id))
	if err != nil {
		return 0
	}
	return info.Size()
}

// hasSize reports whether a file is as long as its entry says.
func (f files) hasSize(e *entry) bool { return f.size(e.ID) == e.Size }

// intact reports whether a file holds just what was written to it.
func (f files) intact(e *entry) bool { return f.hasSize(e) && startsWith(f.path(e.ID), e) }

// startsWith reports whether a file begins with the bytes that an entry describes.
func startsWith(path string, e *entry) bool {
	file, err := os.Open(path)
	if err != nil {
		return e.Size == 0
	}
	defer file.Close()
	sum := crc32.New(castagnoli)
	_, err = io.CopyN(sum, file, e.Size)
	return err == nil && sum.Sum32() == e.Sum
}

// erase removes a session's folder for good, and reports whether there was one.
func (f files) erase(id string) (bool, error) {
	if _, err := os.Lstat(f.folder(id)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err := os.RemoveAll(f.folder(id)); err != nil {
		return true, err
	}
	return true, syncDirectory(filepath.Dir(f.folder(id)))
}

// syncEach puts the entries' files of that name on disk, and their names.
func (f files) syncEach(entries []*entry, name string) error {
	folders := map[string]bool{}
	for _, e := range entries {
		if e.Size == 0 {
			continue
		}
		// A file that has gone was erased, or will be rebuilt.
		if err := syncPath(filepath.Join(f.folder(e.ID), name), os.O_WRONLY); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		folders[f.folder(e.ID)], folders[filepath.Dir(f.folder(e.ID))], folders[f.root] = true, true, true
	}
	for folder := range folders {
		if err := syncDirectory(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it has no such call
	}
	return syncPath(path, os.O_RDONLY)
}

func syncPath(path string, flag int) error {
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
