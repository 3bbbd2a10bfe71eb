// Package export writes sessions into a folder that tests can replay.
package export

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/pkg/events"
)

// Log is a session's events. It can be read more than once.
type Log = iter.Seq2[events.Event, error]

// Format says how a session is written.
type Format struct {
	Redactor *redact.Redactor // nil changes nothing
	Packed   bool
}

// Write writes one session.
func (f Format) Write(w io.Writer, log Log) error {
	if f.Packed {
		return new(events.Packer).WriteLog(w, f.Redactor.Log(log))
	}
	return events.WriteLog(w, f.Redactor.Log(log))
}

// File is a session that has been written.
type File struct {
	Path string
	events.Report

	draft string
}

// Folder writes a file for each session, and touches dir only once all are whole.
// A file of the same session is replaced, and any other stays.
func (f Format) Folder(dir string, logs []Log) ([]File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	drafts, err := os.MkdirTemp(dir, ".export") // replay passes over hidden folders
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(drafts)
	files, taken := make([]File, len(logs)), map[string]bool{}
	for i, log := range logs {
		if files[i], err = f.draft(filepath.Join(drafts, strconv.Itoa(i)), log); err != nil {
			return nil, err
		}
		files[i].Path = place(dir, files[i].Header, taken)
	}
	for _, file := range files {
		if err := os.Rename(file.draft, file.Path); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func (f Format) draft(path string, log Log) (File, error) {
	file, err := os.Create(path)
	if err != nil {
		return File{}, err
	}
	if err := errors.Join(f.Write(file, log), file.Close()); err != nil {
		return File{}, err
	}
	report := events.Verify(events.ReadPath(path))
	if err := report.Err(); err != nil {
		// A log may have had a breach all along, which every reader passes over.
		if source := events.Verify(log); source.Err() == nil {
			return File{}, fmt.Errorf("session %s would not be valid with these rules: %w", source.Header.ID, err)
		}
	}
	if report.Header == nil {
		return File{}, report.Err()
	}
	return File{Report: report, draft: path}, nil
}

var (
	unsafeInName = regexp.MustCompile(`[^\w-]|^-`)
	deviceName   = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com\d|lpt\d)$`) // Windows opens no file for these
)

// place names a session's file after its id, in a way that any file system and shell take for a plain name.
func place(dir string, h *events.Header, taken map[string]bool) string {
	stem := strings.ToLower(unsafeInName.ReplaceAllString(cmp.Or(h.ID, "session"), "_"))
	stem = deviceName.ReplaceAllString(stem[:min(len(stem), events.MaxIDLength)], "_$1")
	for n, name := 1, stem; ; n, name = n+1, stem+"."+strconv.Itoa(n) {
		if path := filepath.Join(dir, name+".jsonl"); !taken[name] && isFreeFor(path, h) {
			taken[name] = true
			return path
		}
	}
}

func isFreeFor(path string, h *events.Header) bool {
	if _, err := os.Lstat(path); err != nil {
		return true // any error but that it does not exist comes again when the file is written
	}
	for e := range events.ReadPath(path) {
		earlier, ok := e.Data.(*events.Header)
		return ok && earlier.ID == h.ID && earlier.CreatedAt == h.CreatedAt
	}
	return false
}
