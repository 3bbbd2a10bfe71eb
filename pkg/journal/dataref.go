package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// PutData stores data that is too large for a message as an object of a session, and returns its dataref.
func (j *Journal) PutData(ctx context.Context, session string, data []byte) (string, error) {
	return j.spill(ctx, session, data)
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
