// Package secret reads keys and tokens from files that change while llmbus runs.
package secret

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 64 << 10
	// settleTime is how long a file with no final newline must stay the same to count as completely written.
	settleTime = time.Second
)

// File holds up to a number of secrets, one to a line. Its errors never quote it.
type File struct {
	path  string
	limit int

	mu      sync.Mutex
	good    []string
	problem error
}

// Open reads a file that must hold from one to limit secrets.
func Open(path string, limit int) (*File, error) {
	secrets, _, err := read(path, limit)
	return &File{path: path, limit: limit, good: secrets}, err
}

// Current reads the file again. While that is missing, empty, damaged or still
// being written, it returns the last good secrets. err says why, the first time only.
func (f *File) Current() (secrets []string, err error) { return f.refresh(false) }

// Latest is Current for when the last good secrets are of no use, so that a file need not have settled.
func (f *File) Latest() (secrets []string, err error) { return f.refresh(true) }

func (f *File) refresh(eager bool) ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	secrets, settled, err := read(f.path, f.limit)
	switch {
	case !settled && (err != nil || !eager):
		return f.good, nil
	case err == nil:
		f.good, f.problem = secrets, nil
		return f.good, nil
	case f.problem != nil && f.problem.Error() == err.Error():
		return f.good, nil
	default:
		f.problem = err
		return f.good, err
	}
}

// read reports as settled a file that no writer seems to be in the middle of.
func read(path string, limit int) (secrets []string, settled bool, err error) {
	// Opening a pipe would block.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, true, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, true, err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileBytes+1), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if err != nil {
		return nil, true, err
	}
	info, err := file.Stat() // after the read, so that it shows a write which began meanwhile
	if err != nil {
		return nil, true, err
	}
	if info.Size() > maxFileBytes {
		return nil, true, fmt.Errorf("%s is too large to be a key or token", path)
	}
	settled = strings.HasSuffix(string(text), "\n") || time.Since(info.ModTime()).Abs() >= settleTime
	if secrets, err = parse(string(text), limit); err != nil {
		err = fmt.Errorf("%s %w", path, err)
	}
	return secrets, settled, err
}

func parse(text string, limit int) ([]string, error) {
	secrets := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	for i, line := range secrets {
		secrets[i] = strings.TrimSpace(line)
		if strings.ContainsFunc(secrets[i], func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }) {
			return nil, fmt.Errorf("has a space, a quote or a character that is not ASCII in line %d: want the key or token alone", i+1)
		}
	}
	switch secrets = slices.DeleteFunc(secrets, func(line string) bool { return line == "" }); {
	case len(secrets) == 0:
		return nil, errors.New("is empty")
	case len(secrets) > limit:
		return nil, fmt.Errorf("has %d lines, and may have %d", len(secrets), limit)
	default:
		return secrets, nil
	}
}
