package recording

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/llmbus/llmbus/internal/export"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
	"github.com/llmbus/llmbus/services/replayer/stable"
)

// unsavedDir holds a folder for each run that bought answers and was not saved. It is hidden, so replay passes over it.
func (r *Recording) unsavedDir() string {
	dir, first := filepath.Split(stable.Path(r.Path, 0))
	return filepath.Join(dir, "."+strings.TrimSuffix(first, ".jsonl")+".unsaved")
}

func (r *Recording) loadUnsaved() error {
	runs, _ := os.ReadDir(r.unsavedDir()) // as a rule there is none
	for _, run := range runs {
		if !run.IsDir() {
			continue
		}
		calls, err := replayer.Load(filepath.Join(r.unsavedDir(), run.Name()), r.Matching)
		if err == nil {
			r.unsaved = append(r.unsaved, calls)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// unsavedAnswer returns the earliest failed run that has an answer to the call, or nil.
// The call claims its place in each of them, so that the second of two equal requests gets a second answer.
func (r *Recording) unsavedAnswer(ctx context.Context, j *journal.Journal, call replay.Call) (first *replayer.Recording, err error) {
	for _, run := range r.unsaved {
		answered, err := run.Answered(ctx, j, call)
		if err != nil {
			return nil, err
		}
		if answered && first == nil {
			first = run
		}
	}
	return first, nil
}

// SetAside is for a run that is not saved. It keeps the answers that it bought for the next run
// in the mode Missing, and returns a line that says so, or "" if there is nothing to say.
func (r *Recording) SetAside(ctx context.Context, j *journal.Journal) string {
	bought, err := r.setAside(ctx, j)
	switch {
	case err != nil:
		return fmt.Sprintf("the answers that were bought could not be kept: %v", err)
	case bought == 0 && len(r.unsaved) == 0:
		return ""
	default:
		return fmt.Sprintf("%s kept in %s. Recording what is missing takes answers from there: delete it to buy them again",
			english.Plural(bought, "new answer is", "new answers are"), r.unsavedDir())
	}
}

func (r *Recording) setAside(ctx context.Context, j *journal.Journal) (bought int, err error) {
	for e, err := range j.DecodeAll(ctx, j.Scan(ctx, j.Names().Subject("*", events.KindOutcome), time.Time{})) {
		if err != nil {
			return 0, err
		}
		if m, ok := e.Data.(*events.Message); ok && !m.Replayed {
			bought++
		}
	}
	ids, err := Sessions(ctx, j)
	if bought == 0 || err != nil {
		return 0, err
	}
	var logs []export.Log
	for _, id := range ids {
		logs = append(logs, sessionlog.Read(ctx, j, id))
	}
	if _, err := (export.Format{Redactor: r.Redactor, Packed: true}).Folder(filepath.Join(r.unsavedDir(), events.NewID()), logs); err != nil {
		return 0, err
	}
	return bought, os.WriteFile(filepath.Join(r.unsavedDir(), ".gitignore"), []byte("*\n"), 0o666)
}
