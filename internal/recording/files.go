package recording

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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

func files(recording string) ([]string, error) {
	paths, err := replayer.Files(recording)
	if err == nil && strings.HasSuffix(recording, extension) {
		paths = append(paths, numberedFiles(recording, 1)...)
	}
	return paths, err
}

// checkReplaceable refuses, before any money is spent, a recording with files that saving would not replace.
func checkReplaceable(recording string, paths []string) error {
	own := numberedFiles(recording, 0)
	for _, path := range paths {
		if !slices.Contains(own, filepath.Clean(path)) {
			return fmt.Errorf("cannot record to %s: %s would stay part of it; move that away, or name a new folder", recording, path)
		}
	}
	return nil
}

// replace touches a recording only once every new file is written.
func replace(recording string, contents [][]byte) error {
	dir := filepath.Dir(numbered(recording, 0))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(dir, ".recording")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	var changed []int
	for n, content := range contents {
		if old, err := os.ReadFile(numbered(recording, n)); err == nil && bytes.Equal(old, content) {
			continue
		}
		if err := os.WriteFile(numbered(draft, n), content, 0o644); err != nil {
			return err
		}
		changed = append(changed, n)
	}
	for _, n := range changed {
		err = errors.Join(err, os.Rename(numbered(draft, n), numbered(recording, n)))
	}
	for _, stale := range numberedFiles(recording, len(contents)) {
		err = errors.Join(err, os.Remove(stale))
	}
	return err
}
