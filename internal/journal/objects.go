package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// RefScheme begins a dataref.
	RefScheme = "nats-object:"
	// ObjectTimeout bounds moving one object.
	ObjectTimeout = 45 * time.Second
)

// InlineLimit is the most data that an event carries itself.
func (j *Journal) InlineLimit() int { return j.conn.Base64Limit() }

// Objects returns the namespace's object store. An object's name begins with its session and a slash.
func (j *Journal) Objects(ctx context.Context) (jetstream.ObjectStore, error) {
	j.objectsMu.Lock()
	defer j.objectsMu.Unlock()
	if j.objects != nil {
		return j.objects, nil
	}
	store, err := j.conn.JS.ObjectStore(ctx, j.names.Objects())
	if err != nil {
		return nil, fmt.Errorf("open object store %s: %w", j.names.Objects(), err)
	}
	j.objects = store
	return store, nil
}

func (j *Journal) withObjects(ctx context.Context, use func(context.Context, jetstream.ObjectStore) error) error {
	// A transfer that a dead node was part of only times out, so the first try is short.
	timeout := ObjectTimeout / 4
	return j.conn.Retry(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		timeout = ObjectTimeout
		store, err := j.Objects(ctx)
		if err != nil {
			return err
		}
		return use(ctx, store)
	})
}

// refPrefix makes a dataref a URI reference that names its bucket.
func (j *Journal) refPrefix() string { return RefScheme + j.names.Objects() + "/" }

// PutData stores data that is too large for a message as an object of a session, and returns its dataref.
func (j *Journal) PutData(ctx context.Context, session string, data []byte) (string, error) {
	ref, stored, err := j.putObject(ctx, session, data)
	if err != nil {
		j.discard(ctx, stored)
	}
	return ref, err
}

// putObject also returns the stream sequences of the messages that it stored, even if it fails.
func (j *Journal) putObject(ctx context.Context, session string, data []byte) (ref string, stored []uint64, err error) {
	release, err := j.transfers.Acquire(ctx, len(data)) // the server refuses too much at once
	defer release()
	if err != nil {
		return "", nil, err
	}
	name := session + "/" + events.NewID()
	err = j.withObjects(ctx, func(ctx context.Context, _ jetstream.ObjectStore) error {
		sequences, err := j.conn.PutObject(ctx, j.names.Objects(), name, data)
		stored = append(stored, sequences...)
		return err
	})
	if natsconn.IsFull(err) {
		err = fmt.Errorf("%w: %w", ErrFull, err)
	}
	return j.refPrefix() + name, stored, err
}

func (j *Journal) fetch(ctx context.Context, session, ref string) (data []byte, err error) {
	name, ok := strings.CutPrefix(ref, j.refPrefix())
	if !ok || !strings.HasPrefix(name, session+"/") {
		return nil, fmt.Errorf("%w: dataref %.200q is not an object of session %s", ErrUnreadable, ref, session)
	}
	size, release, err := j.admitFetch(ctx, name)
	if err != nil {
		return nil, err
	}
	defer release()
	// Objects are read from any replica, and one may be a moment behind.
	delays := backoff.Exponential{First: 10 * time.Millisecond, Max: time.Second}
	for start := time.Now(); ; {
		err = j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) error {
			object, err := store.Get(ctx, name)
			if err != nil {
				return err
			}
			defer object.Close()
			buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead)) // growing would copy it several times
			_, err = buffer.ReadFrom(object)
			data = buffer.Bytes()
			return err
		})
		if !errors.Is(err, jetstream.ErrObjectNotFound) {
			return data, err
		}
		if !j.replicated() || time.Since(start) > natsconn.ReplyTimeout {
			return nil, fmt.Errorf("%w: %s: %w", ErrUnreadable, ref, err)
		}
		if err := delays.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// discard erases the objects of an append that was refused. Were they only purged, a later delete could not overwrite them.
func (j *Journal) discard(ctx context.Context, sequences []uint64) {
	for _, sequence := range sequences {
		if err := j.conn.EraseMessage(ctx, topology.ObjectStream(j.names.Objects()), sequence); err != nil {
			j.logger.Warn("an unused object stays until its session is deleted", "error", err)
			return
		}
	}
}

// GetData returns the data of a dataref that a client gave, and the session that owns it.
// Its errors include ErrUnreadable, and ErrTooLarge for more than limit bytes.
func (j *Journal) GetData(ctx context.Context, ref string, limit uint64) (session string, data []byte, err error) {
	name, ours := strings.CutPrefix(ref, j.refPrefix())
	session, _, _ = strings.Cut(name, "/")
	if !ours || events.ValidateID("session", session) != nil {
		return "", nil, fmt.Errorf("%w: %.200q is not of the form %s<session>/<name>", ErrUnreadable, ref, j.refPrefix())
	}
	var info *jetstream.ObjectInfo
	err = j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) (err error) {
		info, err = store.GetInfo(ctx, name)
		return err
	})
	switch {
	case errors.Is(err, jetstream.ErrObjectNotFound): // fetch allows for a replica that is behind
	case err != nil:
		return "", nil, err
	case info.Size > limit:
		return "", nil, fmt.Errorf("%w: %s has %d bytes, and the limit is %d", ErrTooLarge, ref, info.Size, limit)
	}
	data, err = j.fetch(ctx, session, ref)
	return session, data, err
}

// NeedsFetch reports whether the record's data may be in the object store.
func (r Record) NeedsFetch() bool {
	return len(r.Body) < natsconn.EnvelopeBytes && bytes.Contains(r.Body, []byte(`"dataref"`))
}
