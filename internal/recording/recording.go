// Package recording stands a folder of session files in for the providers of a private bus, and
// writes that bus's sessions back to it. It is what bustest and `llmbus exec` share.
package recording

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/replayer"
)

// ModeVariable is the environment variable that holds a Mode.
const ModeVariable = "LLMBUS_RECORD"

// Mode says which calls go to a provider.
type Mode int

// The modes.
const (
	Replay  Mode = iota // none
	Missing             // those that the recording does not have
	All
)

// ParseMode reads all, missing, or a truth value.
func ParseMode(text string) (Mode, error) {
	switch record, err := strconv.ParseBool(text); {
	case text == "missing":
		return Missing, nil
	case text == "all" || record:
		return All, nil
	case text == "" || err == nil:
		return Replay, nil
	default:
		return Replay, fmt.Errorf("want 1 or 0, all or missing, not %.40q", text)
	}
}

// Options say what to open, and how.
type Options struct {
	// Path is a folder, or a file x.jsonl whose further sessions are x.1.jsonl, x.2.jsonl and so on.
	Path     string
	Mode     Mode
	Matching replayer.Matching
	// Redactor, if set, is applied to what is saved, and to each request before it is matched.
	Redactor *redact.Redactor
	// Tools keeps the results of tool calls, for RunTool.
	Tools bool
	// Scripted says that the provider is a mock, whose refusals of the key are meant.
	Scripted bool
}

// Recording serves one run of a program. It is a replay.Cache.
type Recording struct {
	Options
	calls  *replayer.Recording
	counts counts
	tools  tools
	named  namedRoutes
	timed  bool // some chunk has a time

	exported []string              // files that saving removes, besides the numbered ones
	unsaved  []*replayer.Recording // one for each run that failed since the last save

	mu       sync.Mutex
	misses   []string // of token counts and tools; those of calls are in the log
	volatile volatileTexts
}

// claimRoute holds every claim, so that a recorded call plays once whichever route a live call names.
const claimRoute = "main"

// Open reads a recording. To replay, it must exist: the error is otherwise fs.ErrNotExist.
func Open(o Options) (*Recording, error) {
	if o.Mode == Missing && o.Matching.Speed > 0 {
		o.Matching.Speed = 1 // the calls that are kept are stored with the times of this run
	}
	r := &Recording{Options: o, named: namedRoutes{}, volatile: newVolatileTexts(time.Now())}
	paths, err := files(o.Path)
	if o.Mode != Replay && errors.Is(err, fs.ErrNotExist) {
		paths, err = nil, nil
	}
	if o.Mode != Replay && err == nil {
		r.exported, err = exportedFiles(o.Path, paths)
	}
	if err != nil {
		return nil, err
	}
	if o.Mode == All {
		paths = nil
	}
	r.calls, err = replayer.LoadFiles(o.Path, paths, o.Matching, r.load)
	if err == nil && o.Mode == Missing {
		err = r.loadUnsaved()
	}
	if err == nil && o.Mode == Replay && o.Matching.Speed > 0 && !r.timed {
		err = fmt.Errorf("%s has no times, so it has no pace to keep: record it again with the speed set", o.Path)
	}
	return r, err
}

func (r *Recording) load(e events.Event) error {
	switch d := e.Data.(type) {
	case *events.Request:
		r.named.add(d.Route, d.Options)
	case *events.Run:
		r.timed = r.timed || !e.Time.IsZero()
	case *events.Custom:
		if d.Type == typeCount {
			return r.loadCount(d.Data)
		}
	}
	if r.Tools {
		r.tools.load(e, r.Matching)
	}
	return nil
}

// Next implements replay.Source.
func (r *Recording) Next(ctx context.Context, j *journal.Journal, call replay.Call) (replay.Playback, error) {
	call.Route, call.Request = claimRoute, r.Redactor.Request(call.Request)
	if r.Mode == Replay {
		return r.calls.Next(ctx, j, call)
	}
	has, err := r.calls.Has(ctx, j, call)
	if err != nil {
		return replay.Playback{}, err
	}
	source, err := r.unsavedAnswer(ctx, j, call)
	if has {
		source = r.calls
	} else {
		r.noteVolatile(call.Request)
	}
	if source == nil || err != nil {
		return replay.Playback{Missing: true}, err
	}
	return source.Next(ctx, j, call)
}

// miss notes a miss that leaves no trace in the log.
func (r *Recording) miss(format string, args ...any) *llm.Failure {
	failure := llm.Failf(llm.CodeReplayMismatch, format, args...)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.misses = append(r.misses, failure.Message)
	return failure
}

// SideMisses describes each token count and tool call that the recording did not have.
func (r *Recording) SideMisses() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.misses[:len(r.misses):len(r.misses)]
}

// Misses describes all that was asked and the recording did not have: calls, and then SideMisses.
func (r *Recording) Misses(ctx context.Context, j *journal.Journal) (misses []string, err error) {
	for e, err := range j.DecodeAll(ctx, j.Scan(ctx, j.Names().Subject("*", events.KindRetry), time.Time{})) {
		if err != nil {
			return nil, err
		}
		if failed, ok := e.Data.(*events.RequestError); ok && failed.Failure.Code == llm.CodeReplayMismatch {
			misses = append(misses, failed.Failure.Message)
		}
	}
	return append(misses, r.SideMisses()...), nil
}

// Unspent names the recorded calls that nothing has asked for.
func (r *Recording) Unspent(ctx context.Context, j *journal.Journal) ([]string, error) {
	return r.calls.Unspent(ctx, j, claimRoute)
}
