package replayer

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

// Load reads a recording from a session file, or from every one in and below a folder.
func Load(path string, matching Matching) (*Recording, error) {
	paths, err := Files(path)
	if err != nil {
		return nil, err
	}
	rec, err := LoadFiles(path, paths, matching, seeNothing)
	if err == nil {
		rec.rewinds = true
	}
	return rec, err
}

func seeNothing(events.Event) error { return nil }

// LoadFiles reads a recording from just these session files, for a bus that ends with its
// process. Messages call it name. see is shown each event, but for those that a fork inherited.
func LoadFiles(name string, paths []string, matching Matching, see func(events.Event) error) (*Recording, error) {
	var scripts []*script
	for _, path := range paths {
		s, err := derive(events.ReadPath(path), matching, see)
		if err != nil && !strings.Contains(err.Error(), path) {
			err = fmt.Errorf("%s: %w", path, err)
		}
		if err != nil {
			return nil, err
		}
		s.path, scripts = path, append(scripts, s)
	}
	return newRecording(name, scripts, matching), nil
}

// Files returns the session files of a recording: path itself, or those in and below that folder.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	var paths []string
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		case name != "." && strings.HasPrefix(entry.Name(), "."): // hidden files, such as those of editors
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && strings.HasSuffix(strings.TrimSuffix(name, ".zstd"), ".jsonl"):
			paths = append(paths, filepath.Join(path, name))
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s holds no .jsonl or .jsonl.zstd file: %w", path, fs.ErrNotExist)
	}
	return paths, err
}

// inOrder returns the scripts that have calls, by when each made its first, and a parent before its children.
func inOrder(scripts []*script) []*script {
	scripts = slices.DeleteFunc(slices.Clone(scripts), func(s *script) bool { return len(s.calls) == 0 })
	byStart := func(a, b *script) int { return compareStarts(a.calls[0], b.calls[0]) }
	if slices.ContainsFunc(scripts, func(s *script) bool { return s.calls[0].at.IsZero() }) {
		byStart = func(a, b *script) int { return cmp.Compare(a.header.CreatedAt, b.header.CreatedAt) }
	}
	slices.SortStableFunc(scripts, func(a, b *script) int {
		// A shorter name comes first: session.jsonl, session.2.jsonl, session.10.jsonl.
		return cmp.Or(byStart(a, b), cmp.Compare(len(a.path), len(b.path)))
	})
	byID, placed := map[string]*script{}, map[*script]bool{nil: true}
	for _, s := range scripts {
		byID[s.header.ID] = s
	}
	var ordered []*script
	var place func(*script)
	place = func(s *script) {
		if !placed[s] {
			placed[s] = true
			place(byID[s.header.ParentSession])
			ordered = append(ordered, s)
		}
	}
	for _, s := range scripts {
		place(s)
	}
	return ordered
}

// identify returns a digest of the scripts' content, which is the same for any copy of their files.
func identify(scripts []*script) string {
	sum := sha256.New()
	for _, s := range scripts {
		fmt.Fprintf(sum, "%q %d %d", s.header.ID, s.header.CreatedAt, len(s.calls))
		for _, c := range s.calls {
			fmt.Fprintf(sum, " %x %q %d", c.key, c.model, len(c.attempts))
			for _, a := range c.attempts {
				sum.Write(a.chunks.sum[:])
			}
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
