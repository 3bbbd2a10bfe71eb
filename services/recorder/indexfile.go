package recorder

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
)

const (
	indexMagic   = "llmbus index 1\n"
	frameEntries = 4096
	// A frame takes as long to load as this many entries.
	frameWeight = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checkpoint says that every event up to Position is in a file on disk, or noted as missed.
type checkpoint struct {
	Stream   int64 // when the stream was created: positions mean nothing in another
	Position uint64
}

// frame is a piece of the index file. Its entries count once a frame with a checkpoint has been read.
type frame struct {
	Entries    []*entry
	Checkpoint *checkpoint
}

// indexFile is the index on disk: checksummed frames, appended at each
// checkpoint and written afresh when most of them are out of date.
type indexFile struct {
	path   string
	size   int64 // up to the last checkpoint; 0 if the file must be written afresh
	weight int
}

// load returns the index as of the last whole checkpoint. Without one, it is an error.
func (f *indexFile) load() (map[string]*entry, checkpoint, error) {
	var last checkpoint
	file, err := os.Open(f.path)
	if err != nil {
		return nil, last, err
	}
	defer file.Close()
	in := bufio.NewReaderSize(file, 64<<10)
	if magic, _ := in.ReadSlice('\n'); string(magic) != indexMagic {
		return nil, last, errors.New("it is no index of this version")
	}
	entries, offset := map[string]*entry{}, int64(len(indexMagic))
	var (
		waiting []*entry
		body    bytes.Buffer
	)
	for {
		next, size, err := readFrame(in, &body)
		if err != nil && f.size == 0 {
			return nil, last, fmt.Errorf("it is damaged: %w", err)
		} else if err != nil {
			return entries, last, nil // what follows the last checkpoint is recorded again
		}
		offset, waiting = offset+size, append(waiting, next.Entries...)
		if next.Checkpoint != nil {
			for _, e := range waiting {
				entries[e.ID] = e
			}
			f.size, f.weight = offset, f.weight+len(waiting)+frameWeight
			last, waiting = *next.Checkpoint, nil
		}
	}
}

func readFrame(in io.Reader, body *bytes.Buffer) (next frame, size int64, err error) {
	var head [8]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return next, 0, err
	}
	body.Reset()
	if size, err = io.CopyN(body, in, int64(binary.LittleEndian.Uint32(head[:]))); err != nil {
		return next, 0, err
	}
	if crc32.Checksum(body.Bytes(), castagnoli) != binary.LittleEndian.Uint32(head[4:]) {
		return next, 0, errors.New("a checksum is wrong")
	}
	err = gob.NewDecoder(body).Decode(&next)
	return next, size + int64(len(head)), err
}

// bloated reports whether an index of that many sessions should be written afresh.
func (f *indexFile) bloated(sessions int) bool {
	return f.size == 0 || f.weight > sessions+sessions/2+32*frameWeight
}

// append adds the entries that changed.
func (f *indexFile) append(changed []*entry, at checkpoint) error {
	size, err := writeFrames(f.path, f.size, changed, at)
	if err == nil {
		f.size, f.weight = size, f.weight+len(changed)+frameWeight
	}
	return err
}

// replace writes the whole index, in one step.
func (f *indexFile) replace(all []*entry, at checkpoint) error {
	draft := f.path + ".new"
	size, err := writeFrames(draft, 0, all, at)
	if err == nil {
		err = os.Rename(draft, f.path)
	}
	if err != nil {
		_ = os.Remove(draft) // on a full disk, the room is better used by files
		return err
	}
	f.size, f.weight = size, len(all)
	return syncDirectory(filepath.Dir(f.path))
}

func writeFrames(path string, offset int64, entries []*entry, at checkpoint) (end int64, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var out bytes.Buffer
	if offset == 0 {
		out.WriteString(indexMagic)
	}
	for done := false; !done; out.Reset() {
		n := min(len(entries), frameEntries)
		next := frame{Entries: slices.Clip(entries[:n])}
		if entries, done = entries[n:], n == len(entries); done {
			next.Checkpoint = &at
		}
		start := out.Len()
		out.Write(make([]byte, 8))
		if err := gob.NewEncoder(&out).Encode(next); err != nil {
			return 0, err
		}
		head, body := out.Bytes()[start:], out.Bytes()[start+8:]
		binary.LittleEndian.PutUint32(head, uint32(len(body)))
		binary.LittleEndian.PutUint32(head[4:], crc32.Checksum(body, castagnoli))
		if _, err := file.WriteAt(out.Bytes(), offset); err != nil {
			return 0, err
		}
		offset += int64(out.Len())
	}
	return offset, errors.Join(file.Truncate(offset), file.Sync())
}
