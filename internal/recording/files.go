package recording

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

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

// checkReplaceable refuses, before any money is spent, a recording with files that saving would not replace.
func checkReplaceable(recording string, paths []string) error {
	numbered, err := stable.Paths(recording)
	if err != nil {
		return err
	}
	own := slices.Collect(maps.Values(numbered))
	for _, path := range paths {
		if !slices.Contains(own, filepath.Clean(path)) {
			return fmt.Errorf("cannot record to %s: %s would stay part of it; move that away, or name a new folder", recording, path)
		}
	}
	return nil
}
