// Package recorder writes each session's log to a file, keeps an index of the
// sessions, and serves both over NATS.
//
// Lines are gathered for a moment and written without a sync. Every few seconds
// all files are synced at once, and the index records how long each is and
// which stream position that amounts to. After a crash the recorder goes on
// from there, and writes the same bytes to the same places.
package recorder

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/time/rate"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	flushEvery = 100 * time.Millisecond
	// The lines of a running call wait for this many flushes: opening its file costs more than writing them.
	runningFlushes = 10
	saveEvery      = 5 * time.Second
	// closingTime bounds catching up at a stop. What is left waits in the stream.
	closingTime = 5 * time.Second
	standbyPoll = 100 * time.Millisecond
)

// Config says where a recorder works.
type Config struct {
	// Dir is the data directory. Files go under sessions, and the index under recorder.
	Dir string
}

type recorder struct {
	j          *journal.Journal
	id         string // of the archive
	state      string // the folder of the id, the lock and the index
	files      files
	feedBroken chan struct{}
	spare      sync.Pool // of drafts
	complain   rate.Sometimes

	saving    sync.Mutex // guards what follows, and comes before mu
	indexFile indexFile
	saved     checkpoint // the index file's last
	synced    uint64     // the files are on disk up to here
	published uint64     // what the consumer says of that
	feed      *feed

	mu       sync.Mutex
	stream   time.Time // when the stream that the positions are in was created
	taken    uint64    // every message up to here is in a draft, in a file, or noted as missed
	writes   journal.WholeWrites
	index    *index
	drafts   map[string]*draft
	buffered int
	troubled map[string]trouble
}

// Run records until ctx ends, and then catches up once more. It calls ready, if
// not nil, once it is listening, or standing by while another recorder has the directory.
func Run(ctx context.Context, j *journal.Journal, config Config, ready func()) error {
	if config.Dir == "" {
		return errors.New("it needs a data directory")
	}
	if ready == nil {
		ready = func() {}
	}
	ready = sync.OnceFunc(ready)
	namespace := j.Names().Namespace
	r := &recorder{
		j: j, state: filepath.Join(config.Dir, "recorder", string(namespace)), files: filesOf(config.Dir, namespace),
		feedBroken: make(chan struct{}, 1), complain: rate.Sometimes{First: 10, Interval: 10 * time.Second},
		drafts: map[string]*draft{}, troubled: map[string]trouble{},
	}
	if err := os.MkdirAll(r.state, directoryMode); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(r.state, "lock"))
	defer lock.Close()
	locked, err := lock.TryLock()
	if err == nil && !locked {
		j.Logger().Info("another recorder has this directory, so this one stands by", "dir", config.Dir)
		ready()
		if _, err = lock.TryLockContext(ctx, standbyPoll); ctx.Err() != nil {
			return nil
		}
	}
	if err == nil {
		err = r.load()
	}
	if err != nil {
		return err
	}
	return r.run(ctx, ready)
}

func (r *recorder) load() (err error) {
	if r.id, err = archiveID(filepath.Join(r.state, "id")); err != nil {
		return err
	}
	r.indexFile.path = filepath.Join(r.state, "index")
	entries, saved, err := r.indexFile.load()
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.j.Logger().Warn("rebuilding the index from the files", "index", r.indexFile.path, "why", err)
		}
		entries = r.files.surveyAll(func(id string, why error) {
			r.j.Logger().Warn("left a file out of the index", "session", id, "why", why)
		})
	}
	r.index, r.saved, r.synced, r.taken = newIndex(entries), saved, saved.Position, saved.Position
	for id, e := range entries {
		if e.Missed != 0 {
			r.troubled[id] = trouble{}
		}
	}
	return nil
}

// archiveID names the archive's consumer and subjects, from its first start on.
func archiveID(path string) (string, error) {
	text, err := os.ReadFile(path)
	if id := strings.TrimSpace(string(text)); events.ValidateID("archive", id) == nil {
		return id, nil
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	id := events.NewID()
	if err := os.WriteFile(path, []byte(id+"\n"), fileMode); err != nil {
		return "", err
	}
	return id, syncPath(path, os.O_WRONLY)
}

func (r *recorder) run(ctx context.Context, ready func()) error {
	// Recording goes on after ctx has ended, for the last catching up.
	working, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork()
	if err := r.j.Conn().Retry(ctx, func() error { return r.openFeed(working, true) }); err != nil {
		return err
	}
	defer r.closeFeed()
	stopAnswers, err := r.answer(ctx)
	if err != nil {
		return err
	}
	// The newest files are put right before anybody is told to look.
	uninspected := r.inspect(ctx, control.Cursor{})
	r.mend(ctx, true)

	var tasks sync.WaitGroup
	tasks.Go(func() { r.keepFed(working) })
	tasks.Go(func() { every(working, flushEvery, func() { r.flushDue(working) }) })
	tasks.Go(func() { every(working, saveEvery, func() { r.saveOrComplain(working) }) })
	tasks.Go(func() {
		for uninspected.ID != "" && ctx.Err() == nil {
			uninspected = r.inspect(ctx, uninspected)
		}
		every(ctx, mendSlice+flushEvery, func() { r.mend(ctx, false) })
	})
	ready()

	<-ctx.Done()
	defer time.AfterFunc(closingTime, stopWork).Stop()
	stopAnswers()
	if r.j.Conn().IsConnected() {
		if err := r.awaitStream(working); err != nil {
			r.j.Logger().Warn("the recorder stops behind the stream, and catches up at its next start", "why", err)
		}
		r.flushNow(working)
	}
	stopWork()
	tasks.Wait()
	r.closeFeed()
	if _, err := r.save(working); err != nil {
		r.j.Logger().Warn("the latest files will be written again at the next start", "error", err)
	}
	return nil
}

func every(ctx context.Context, period time.Duration, do func()) {
	for backoff.Sleep(ctx, period) == nil {
		do()
	}
}
