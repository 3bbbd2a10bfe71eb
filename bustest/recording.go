package bustest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
)

const extension = ".jsonl"

// numbered returns the file of a recording's n-th session, from 0.
func numbered(recording string, n int) string {
	stem, isFile := strings.CutSuffix(recording, extension)
	if !isFile {
		stem = filepath.Join(recording, "session")
	}
	if n > 0 {
		stem += "." + strconv.Itoa(n)
	}
	return filepath.Clean(stem + extension)
}

// numberedFiles returns a recording's files from the n-th on, as far as they exist.
func numberedFiles(recording string, n int) (paths []string) {
	for ; ; n++ {
		if _, err := os.Stat(numbered(recording, n)); err != nil {
			return paths
		}
		paths = append(paths, numbered(recording, n))
	}
}

func recordedFiles(recording string) ([]string, error) {
	paths, err := replayer.Files(recording)
	if err == nil && strings.HasSuffix(recording, extension) {
		paths = append(paths, numberedFiles(recording, 1)...)
	}
	return paths, err
}

// checkWritable refuses, before any money is spent, a recording with files that saving would not replace.
func checkWritable(recording string) error {
	paths, err := recordedFiles(recording)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	own := numberedFiles(recording, 0)
	for _, path := range paths {
		if !slices.Contains(own, filepath.Clean(path)) {
			return fmt.Errorf("cannot record to %s: %s would stay part of it; move that away, or name a new folder", recording, path)
		}
	}
	return err
}

// save replaces a recording, and touches it only once every new file is written.
func save(ctx context.Context, recording string, sessions []*bus.Session) error {
	if err := checkComplete(ctx, sessions); err != nil {
		return err
	}
	dir := filepath.Dir(numbered(recording, 0))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(dir, ".recording")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	for n, session := range sessions {
		file, err := os.Create(numbered(draft, n))
		if err != nil {
			return err
		}
		if err := errors.Join(session.Export(ctx, file), file.Close()); err != nil {
			return err
		}
	}
	for n := range sessions {
		err = errors.Join(err, os.Rename(numbered(draft, n), numbered(recording, n)))
	}
	for _, stale := range numberedFiles(recording, len(sessions)) {
		err = errors.Join(err, os.Remove(stale))
	}
	return err
}

// checkComplete refuses sessions that could not be replayed.
func checkComplete(ctx context.Context, sessions []*bus.Session) error {
	calls := 0
	for _, session := range sessions {
		open := false
		for e, err := range session.Events(ctx) {
			if err != nil {
				return err
			}
			if e.Type() == events.TypeRequest {
				calls, open = calls+1, true
			} else if e.Type().Kind() == events.KindOutcome {
				open = false
			}
		}
		if open {
			return fmt.Errorf("a call of session %s was still under way when the test ended: wait for its outcome", session.ID())
		}
	}
	if calls == 0 {
		return errors.New("the test made no call")
	}
	return nil
}
