package recording

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/export"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
	"github.com/llmbus/llmbus/services/replayer/stable"
)

func files(recording string) ([]string, error) {
	paths, err := replayer.Files(recording)
	if err != nil || !strings.HasSuffix(recording, ".jsonl") {
		return paths, err
	}
	numbered, err := stable.Paths(recording)
	delete(numbered, 0)
	return append(paths, slices.Sorted(maps.Values(numbered))...), err
}

// exportedFiles returns the files that `llmbus export` put in a recording's folder, which saving must remove.
// It refuses, before any money is spent, a recording with a file that is neither one of those nor a numbered session file.
func exportedFiles(recording string, paths []string) (exported []string, err error) {
	numbered, err := stable.Paths(recording)
	if err != nil {
		return nil, err
	}
	own := slices.Collect(maps.Values(numbered))
	for _, path := range paths {
		isOwn, header := slices.Contains(own, filepath.Clean(path)), export.Header(events.ReadPath(path))
		switch {
		case isOwn && header == nil && !isEmpty(path):
			return nil, fmt.Errorf("cannot record to %s: %s does not begin as a session file, and would be lost; move it away", recording, path)
		case isOwn:
		case header != nil && export.Named(path, header) && filepath.Dir(path) == filepath.Clean(recording):
			exported = append(exported, path)
		default:
			return nil, fmt.Errorf("cannot record to %s: %s would stay part of it; move that away, or name a new folder", recording, path)
		}
	}
	return exported, nil
}

func isEmpty(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == 0
}
