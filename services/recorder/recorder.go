// Package recorder writes each session's log to a file, keeps an index of the
// sessions, and serves both over NATS.
//
// Lines are buffered for a moment and written without an fsync. Every few seconds
// all files are synced at once, and the index records how long each is and which
// stream position that amounts to. After a crash the recorder goes on from there.
//
// The files are packed, so an attempt's chunks are held in memory until it has ended.
// The stream is their durable copy meanwhile.
//
// The consumer only appends an event that follows its file and is whole in its message.
// Everything else needs reads from the stream, and is left to a repair (repair.go).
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
	"github.com/llmbus/llmbus/internal/health"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	flushEvery = 100 * time.Millisecond
	saveEvery  = 5 * time.Second
	// closingTime bounds catching up at a stop. What is left waits in the stream.
	closingTime = 5 * time.Second
	standbyPoll = 100 * time.Millisecond
)

// Config says where a recorder works.
type Config struct {
	// Dir is the data directory. Files go under sessions, and the index under recorder.
	Dir string
	// Health, if set, is given the recorder's check.
	Health *health.Checks
}

type recorder struct {
	j       *journal.Journal
	id      string // of the archive
	dir     string // holds the id, the lock and the index
	files   files
	gap     chan struct{} // a delivery was lost
	pruned  chan struct{} // a file can be compressed
	pool    sync.Pool     // of buffers
	warning rate.Sometimes

	compressing sync.Mutex // held while pruned files are replaced, and locked before the others

	saving    sync.Mutex // guards what follows, and is locked before mu
	saved     checkpoint // in the index file
	synced    uint64     // the files are on disk up to this position
	published uint64     // what the consumer's metadata says of that
	consumer  *consumer  // nil while closed; changed under both locks

	// mu guards what follows. It is never held during a network request.
	mu       sync.Mutex
	at       checkpoint     // how far the stream has been delivered
	latest   journal.Record // the last delivery
	writes   journal.WholeWrites
	index    *index
	buffers  map[string]*buffer
	buffered int // bytes of lines
	held     int // bytes of chunks
	repairs  repairs
	// The errors of the latest write to a file, save of the index and opening of the consumer.
	writeErr, saveErr, openErr error
}

// Run records until ctx ends, and then catches up once more. It calls ready
// once it is listening, or standing by while another recorder has the directory.
func Run(ctx context.Context, j *journal.Journal, config Config, ready func()) error {
	if config.Dir == "" {
		return errors.New("it needs a data directory")
	}
	ready = sync.OnceFunc(ready)
	namespace := j.Names().Namespace
	r := &recorder{
		j: j, dir: filepath.Join(config.Dir, "recorder", string(namespace)), files: filesOf(config.Dir, namespace),
		gap: make(chan struct{}, 1), pruned: make(chan struct{}, 1), warning: rate.Sometimes{First: 10, Interval: 10 * time.Second},
		buffers: map[string]*buffer{}, repairs: repairs{byID: map[string]*repair{}, wake: make(chan struct{}, maxRepairs)},
	}
	if err := os.MkdirAll(r.dir, directoryMode); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(r.dir, "lock"))
	defer lock.Close()
	locked, err := lock.TryLock()
	if err == nil && !locked {
		j.Logger().Info("another recorder has this directory, so this one stands by", "dir", config.Dir)
		ready()
		_, err = lock.TryLockContext(ctx, standbyPoll)
		if ctx.Err() != nil {
			return nil
		}
	}
	if err == nil {
		err = r.load()
	}
	if err != nil {
		return err
	}
	defer config.Health.Add("the recorder cannot record", r.check)()
	return r.run(ctx, ready)
}

func (r *recorder) load() (err error) {
	if r.id, err = archiveID(filepath.Join(r.dir, "id")); err != nil {
		return err
	}
	entries, saved, err := loadIndex(r.dir)
	rewrite := err != nil
	if errors.Is(err, fs.ErrNotExist) {
		entries, saved, err = loadFormat1(r.dir)
		for _, e := range entries {
			r.files.recount(e)
		}
	}
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.j.Logger().Warn("rebuilding the index from the files", "dir", r.dir, "why", err)
		}
		saved = checkpoint{}
		entries = r.files.surveyAll(func(id string, why error) {
			r.j.Logger().Warn("left a file out of the index", "session", id, "why", why)
		})
	}
	r.index, r.saved, r.at, r.synced = newIndex(entries), saved, saved, saved.Position
	r.index.rewrite = rewrite
	for _, e := range r.index.byAge {
		if e.Behind != 0 {
			r.repairs.add(e.ID)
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
	if err := r.j.Conn().Retry(ctx, func() error { return r.openConsumer(working, true) }); err != nil {
		return err
	}
	defer r.closeConsumer()
	service, err := r.serve(ctx)
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	for range maxRepairs {
		tasks.Go(func() { r.runRepairs(working) })
	}
	tasks.Go(func() { r.watchConsumer(working) })
	tasks.Go(func() { r.runCompression(working) })
	stopFlushing, stopSaving := backoff.Every(working, flushEvery, r.flushDue), backoff.Every(working, saveEvery, r.saveOrWarn)
	// The newest files are checked before anybody is told to look, and the rest in the background.
	unchecked := r.checkSizes(control.Cursor{})
	r.awaitRepairs(ctx, listWait, "")
	tasks.Go(func() {
		for unchecked.ID != "" && ctx.Err() == nil {
			unchecked = r.checkSizes(unchecked)
		}
	})
	ready()

	<-ctx.Done()
	defer time.AfterFunc(closingTime, stopWork).Stop()
	service.Close()
	if r.j.Conn().IsConnected() {
		if err := r.catchUp(working, closingTime); err != nil {
			r.j.Logger().Warn("the recorder stops behind the stream, and catches up at its next start", "why", err)
		}
	}
	r.compressPruned(working)
	stopWork()
	stopFlushing()
	stopSaving()
	tasks.Wait()
	r.closeConsumer()
	if _, err := r.save(); err != nil {
		r.j.Logger().Warn("the latest files will be written again at the next start", "error", err)
	}
	return nil
}

func (r *recorder) check(context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.repairs.byID) == 0 {
		r.writeErr = nil
	}
	return errors.Join(r.openErr, r.saveErr, r.writeErr)
}
