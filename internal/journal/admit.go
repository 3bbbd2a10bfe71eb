package journal

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/natsconn"
)

type reservationKey struct{}

// WithReservation returns a context for a reader that keeps large events for a while, to send them to a client say.
// Each event that comes from the object store waits until r has been given its size. The reader releases r.
func WithReservation(ctx context.Context, r *memory.Reservation) context.Context {
	return context.WithValue(ctx, reservationKey{}, r)
}

// admitFetch waits until there is memory for the object that a dataref names.
func (j *Journal) admitFetch(ctx context.Context, ref string) (release func(), err error) {
	size := natsconn.StockMaxPayload
	// If the object cannot be found, the fetch says why.
	_ = j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) error {
		info, err := store.GetInfo(ctx, strings.TrimPrefix(ref, j.refPrefix()))
		if err == nil {
			size = int(info.Size)
		}
		return err
	})
	if r, ok := ctx.Value(reservationKey{}).(*memory.Reservation); ok {
		if err := r.Reserve(ctx, size); err != nil {
			return nil, err
		}
	}
	return j.transfers.Acquire(ctx, size)
}
