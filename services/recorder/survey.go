package recorder

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
)

// survey works out a session's entry from its file alone, up to the first line that is torn or out of order.
// A missing file gives an empty entry.
func (f files) survey(id string) (entry, error) {
	e := entry{ID: id, State: control.SessionIdle}
	file, err := os.Open(f.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return e, nil
	} else if err != nil {
		return e, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return e, cmp.Or(err, fmt.Errorf("%s is not a regular file", file.Name()))
	}
	in := bufio.NewReader(file)
	if start, _ := in.Peek(zstd.HeaderMaxSize); new(zstd.Header).Decode(start) != nil {
		return e, e.applyLines(in)
	}
	var onDisk digest
	lines, _ := zstd.NewReader(io.TeeReader(in, &onDisk), zstd.WithDecoderConcurrency(1)) // its only errors are bad options
	defer lines.Close()
	err = e.applyLines(bufio.NewReader(lines))
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return e, err
	} else if err != nil || e.Size == 0 {
		return entry{ID: id, State: control.SessionIdle}, nil // its checksum covers all its lines or none
	}
	_, err = io.Copy(&onDisk, in)
	e.Size, e.Sum, e.Compressed = onDisk.size, onDisk.sum, true
	return e, err
}

func (e *entry) applyLines(in *bufio.Reader) error {
	var seedLength int64
	for {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		event, err := events.ParseLine(line)
		inherited := e.Size > 0 && event.Seq >= 0 && event.Seq < seedLength
		if err != nil || !inherited && !e.follows(event) {
			return nil
		}
		if header, ok := event.Data.(*events.Header); ok {
			seedLength = header.SeedLength
		}
		if !inherited {
			e.apply(event)
		}
		e.Size, e.Sum = e.Size+int64(len(line)), crc32.Update(e.Sum, castagnoli, line)
	}
}

// digest is the length and the CRC-32C of what was written to it.
type digest struct {
	size int64
	sum  uint32
}

func (d *digest) Write(p []byte) (int, error) {
	d.size, d.sum = d.size+int64(len(p)), crc32.Update(d.sum, castagnoli, p)
	return len(p), nil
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
