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
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// StockMaxPayload is what a NATS server takes by default. Staying under it
	// even where more is allowed lets a log move to any server.
	StockMaxPayload = 1 << 20
	// EnvelopeRoom covers a CloudEvent's attributes and a message's headers.
	EnvelopeRoom = 4 << 10
	// RefScheme begins a dataref.
	RefScheme = "nats-object:"
	// ObjectTimeout bounds moving one object.
	ObjectTimeout = 45 * time.Second
)

// InlineLimit is the most data that an event carries itself.
func (j *Journal) InlineLimit() int {
	if limit := j.conn.MaxPayload(); limit > 0 && limit < StockMaxPayload {
		return int(limit) - EnvelopeRoom
	}
	return StockMaxPayload - EnvelopeRoom
}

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
	name := session + "/" + events.NewID()
	meta := jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(j.InlineLimit())}}
	err := j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) error {
		_, err := store.Put(ctx, meta, bytes.NewReader(data))
		return err
	})
	if natsconn.IsFull(err) {
		err = fmt.Errorf("%w: %w", ErrFull, err)
	}
	return j.refPrefix() + name, err
}

func (j *Journal) fetch(ctx context.Context, session, ref string) (data []byte, err error) {
	name, ok := strings.CutPrefix(ref, j.refPrefix())
	if !ok || !strings.HasPrefix(name, session+"/") {
		return nil, fmt.Errorf("%w: dataref %.200q is not an object of session %s", ErrUnreadable, ref, session)
	}
	// Objects are read from any replica, and one may be a moment behind.
	delays := backoff.Exponential{First: 10 * time.Millisecond, Max: time.Second}
	for start := time.Now(); ; {
		err = j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) (err error) {
			data, err = store.GetBytes(ctx, name)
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

// discard deletes the objects of an append that was refused.
func (j *Journal) discard(ctx context.Context, refs []string) {
	for _, ref := range refs {
		err := j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) error {
			return store.Delete(ctx, strings.TrimPrefix(ref, j.refPrefix()))
		})
		if err != nil {
			j.logger.Warn("an unused object stays until its session is deleted", "object", ref, "error", err)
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
	return len(r.Body) < EnvelopeRoom && bytes.Contains(r.Body, []byte(`"dataref"`))
}
