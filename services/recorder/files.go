package recorder

import (
	"bufio"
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

	"github.com/llmbus/llmbus/pkg/events"
)

const (
	fileName      = "session.jsonl"
	fileMode      = 0o600
	directoryMode = 0o700
)

var errDamaged = errors.New("the file is missing, cut short or changed")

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

// write makes lines the end of a file, from offset on. A log always gives the
// same bytes, so writing them again after a crash repeats no line and mends a torn one.
func (f files) write(id string, offset int64, lines []byte) (err error) {
	// O_NONBLOCK means nothing for a file, and spares the calls with which Go would set and clear it.
	flags, isNew := os.O_WRONLY|syscall.O_NONBLOCK, false
	if offset == 0 {
		flags |= os.O_CREATE
		if isNew = os.Mkdir(f.folder(id), directoryMode) == nil; !isNew {
			if err := os.MkdirAll(f.folder(id), directoryMode); err != nil {
				return err
			}
		}
	}
	file, err := os.OpenFile(f.path(id), flags, fileMode)
	if errors.Is(err, fs.ErrNotExist) {
		return errDamaged
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	var size int64
	if !isNew {
		if size, err = file.Seek(0, io.SeekEnd); err != nil {
			return err
		}
	}
	if size < offset {
		return errDamaged
	}
	if _, err := file.WriteAt(lines, offset); err != nil {
		_ = file.Truncate(offset) // a full disk takes part of a write, and half a line helps nobody
		return err
	}
	if end := offset + int64(len(lines)); size > end {
		return file.Truncate(end)
	}
	return nil
}

// read fills part from offset on.
func (f files) read(id string, offset int64, part []byte) error {
	file, err := os.Open(f.path(id))
	if err == nil {
		defer file.Close()
		_, err = file.ReadAt(part, offset)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", f.path(id), errDamaged)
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

// intact reports whether a file holds just what was written to it. The buffer may be nil.
func (f files) intact(e *entry, buffer []byte) bool {
	file, err := os.Open(f.path(e.ID))
	if err != nil {
		return false
	}
	defer file.Close()
	sum := crc32.New(castagnoli)
	size, err := io.CopyBuffer(sum, struct{ io.Reader }{file}, buffer) // a bare file would bring a new buffer
	return err == nil && size == e.Size && sum.Sum32() == e.Sum
}

// survey works out a session's entry from its file alone, up to the first line that does not fit.
func (f files) survey(id string) (entry, error) {
	e := entry{ID: id}
	file, err := os.Open(f.path(id))
	if err != nil {
		return e, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return e, cmp.Or(err, fmt.Errorf("%s is not a regular file", file.Name()))
	}
	var seedLength int64
	for in := bufio.NewReader(file); ; {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return e, nil
		} else if err != nil {
			return e, err
		}
		event, err := events.ParseLine(line)
		header, isHeader := event.Data.(*events.Header)
		if err != nil || isHeader != (e.Size == 0) {
			return e, nil
		}
		if isHeader {
			seedLength = header.SeedLength
		}
		if isHeader || event.Seq >= seedLength {
			e.apply(event)
		}
		e.Size, e.Sum = e.Size+int64(len(line)), crc32.Update(e.Sum, castagnoli, line)
	}
}

// surveyAll works out the entries of all the files.
func (f files) surveyAll(skipped func(id string, why error)) map[string]*entry {
	entries := map[string]*entry{}
	shards, _ := os.ReadDir(f.root) // a new archive has none
	for _, s := range shards {
		sessions, _ := os.ReadDir(filepath.Join(f.root, s.Name())) // nor has a stray file
		for _, session := range sessions {
			id := session.Name()
			if events.ValidateID("session", id) != nil || shard(id) != s.Name() {
				continue
			}
			if e, err := f.survey(id); err != nil {
				skipped(id, err)
			} else if e.Size > 0 {
				entries[id] = &e
			}
		}
	}
	return entries
}

// keepAside renames a file that the stream cannot give back, to make way for another log with its id.
func (f files) keepAside(id string) (string, error) {
	aside := filepath.Join(f.folder(id), "session-"+events.NewID()+".jsonl")
	return aside, os.Rename(f.path(id), aside)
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

// syncEach puts the entries' files on disk, and their names.
func (f files) syncEach(entries []*entry) error {
	folders := map[string]bool{}
	for _, e := range entries {
		if e.Size == 0 {
			continue
		}
		// A file that has gone was erased, or is rebuilt when it is missed.
		if err := syncPath(f.path(e.ID), os.O_WRONLY); errors.Is(err, fs.ErrNotExist) {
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
