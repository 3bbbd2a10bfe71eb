package timeline

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
)

// keepFold is how long a fold outlives the last request for it. An open page asks every second.
const keepFold = 10 * time.Second

// fold is what a view makes of a log, an event at a time.
type fold interface{ Add(events.Event) }

// folds keeps the folds that open pages ask for, so that each request reads only what is new.
// The page asks rather than listens, since a browser has only six connections for all its tabs.
type folds[Part comparable, F fold] struct {
	j     *journal.Journal
	begin func(Part) F

	mu   sync.Mutex
	kept map[foldKey[Part]]*keptFold[F]
}

type foldKey[Part comparable] struct {
	session string
	part    Part
}

type keptFold[F fold] struct {
	expiry *time.Timer

	mu   sync.Mutex
	fold F
	last uint64 // the position of its last event, or 0 if the log is to be read from its start
}

func newFolds[Part comparable, F fold](j *journal.Journal, begin func(Part) F) *folds[Part, F] {
	return &folds[Part, F]{j: j, begin: begin, kept: map[foldKey[Part]]*keptFold[F]{}}
}

// view calls look with the fold of a session's log as it stands. An archived session is only a file, and cannot change.
func (fs *folds[Part, F]) view(ctx context.Context, session string, part Part, look func(f F, archived bool)) error {
	key := foldKey[Part]{session, part}
	k := fs.keep(key, &keptFold[F]{})
	defer fs.keep(key, k) // a long log may take longer to read than it is kept
	k.mu.Lock()
	defer k.mu.Unlock()
	news, last, err := fs.news(ctx, session, part, k)
	if err != nil {
		return err
	}
	k.last = 0 // in case the reading stops halfway
	for e, err := range news {
		if err != nil {
			return err
		}
		k.fold.Add(e)
	}
	k.last = last
	look(k.fold, last == 0)
	return nil
}

// news returns the events that a fold lacks. It begins the fold again unless the stream goes on from where that stands.
func (fs *folds[Part, F]) news(ctx context.Context, session string, part Part, k *keptFold[F]) (iter.Seq2[events.Event, error], uint64, error) {
	if k.last != 0 {
		if tail, err := fs.j.Trail(ctx, session, k.last); err == nil && tail.Follows(k.last) {
			return fs.j.DecodeAll(ctx, tail.Records(ctx)), max(k.last, tail.Last()), nil
		}
	}
	k.fold, k.last = fs.begin(part), 0
	log, err := sessionlog.Open(ctx, fs.j, session)
	if err != nil {
		return nil, 0, err
	}
	return log.Events(ctx), log.Last, nil
}

// keep returns the fold under a key, which is k if there is none, and keeps it from now on.
func (fs *folds[Part, F]) keep(key foldKey[Part], k *keptFold[F]) *keptFold[F] {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if known := fs.kept[key]; known != nil {
		known.expiry.Reset(keepFold)
		return known
	}
	k.expiry = time.AfterFunc(keepFold, func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if fs.kept[key] == k {
			delete(fs.kept, key)
		}
	})
	fs.kept[key] = k
	return k
}
