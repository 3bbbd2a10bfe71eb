// Package export writes sessions into a folder that tests can replay.
package export

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strconv"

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
// A file of the same session is replaced, whatever its name, and any other stays.
func (f Format) Folder(dir string, logs []Log) ([]File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	drafts, err := os.MkdirTemp(dir, ".export") // replay passes over hidden folders
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(drafts)
	names, err := newNamer(dir)
	if err != nil {
		return nil, err
	}
	files := make([]File, len(logs))
	for i, log := range logs {
		if files[i], err = f.draft(filepath.Join(drafts, strconv.Itoa(i)), log); err != nil {
			return nil, err
		}
		files[i].Path = names.place(log, files[i])
	}
	for _, file := range files {
		if err := os.Rename(file.draft, file.Path); err != nil {
			return nil, err
		}
	}
	for _, path := range names.superseded {
		err = errors.Join(err, os.Remove(path))
	}
	return files, err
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
