package stable

import (
	"bytes"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

const extension = ".jsonl"

// Path returns a recording's file of that number. A recording is a folder, with session.jsonl,
// session.1.jsonl and so on, or a file x.jsonl, with x.1.jsonl and so on beside it.
func Path(recording string, number int) string {
	stem, isFile := strings.CutSuffix(recording, extension)
	if !isFile {
		stem = filepath.Join(recording, "session")
	}
	if number > 0 {
		stem += "." + strconv.Itoa(number)
	}
	return filepath.Clean(stem + extension)
}

// Paths returns the numbered files that a recording has.
func Paths(recording string) (map[int]string, error) {
	dir, paths := filepath.Dir(Path(recording, 0)), map[int]string{}
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return paths, nil
	}
	for _, entry := range entries {
		suffix, _ := strconv.Atoi(strings.TrimPrefix(filepath.Ext(strings.TrimSuffix(entry.Name(), extension)), "."))
		for _, number := range []int{0, suffix} {
			if path := filepath.Join(dir, entry.Name()); path == Path(recording, number) {
				paths[number] = path
				break
			}
		}
	}
	return paths, err
}

// Save replaces a recording's numbered files with those of the sessions. It touches none until all are written.
func Save(recording string, logs []iter.Seq2[events.Event, error], o Options) error {
	old, err := Paths(recording)
	if err != nil {
		return err
	}
	o.Previous = Files{}
	for number, path := range old {
		if o.Previous[number], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	files, err := Of(logs, o)
	if err != nil {
		return err
	}
	dir := filepath.Dir(Path(recording, 0))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(dir, ".recording") // replay passes over hidden folders
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for number, file := range files {
		delete(old, number)
		if bytes.Equal(file, o.Previous[number]) {
			delete(files, number)
			continue
		}
		if err := os.WriteFile(Path(draft, number), file, 0o666); err != nil {
			return err
		}
	}
	for number := range files {
		err = errors.Join(err, os.Rename(Path(draft, number), Path(recording, number)))
	}
	for _, stale := range old {
		err = errors.Join(err, os.Remove(stale))
	}
	return err
}
