package journal

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/llm"
)

type reservationKey struct{}

// WithReservation returns a context for a reader that keeps large events for a while, to send them to a client say.
// Each event that comes from the object store waits until r has been given its size. The reader releases r.
func WithReservation(ctx context.Context, r *memory.Reservation) context.Context {
	return context.WithValue(ctx, reservationKey{}, r)
}

// WithoutReservation returns a context for reads on the way, whose events the reader does not keep.
// Were they charged, the reservation would stay held for as long as the reader then waits.
func WithoutReservation(ctx context.Context) context.Context { return WithReservation(ctx, nil) }

// admitFetch waits until there is memory for an object, and returns about its size.
func (j *Journal) admitFetch(ctx context.Context, name string) (size int, release func(), err error) {
	size = natsconn.StockMaxPayload
	// If the object cannot be found, the fetch says why.
	_ = j.withObjects(ctx, func(ctx context.Context, store jetstream.ObjectStore) error {
		info, err := store.GetInfo(ctx, name)
		if err == nil {
			size = int(min(info.Size, 2*llm.MaxRequestBytes)) // the size is only what its writer claims
		}
		return err
	})
	if r, _ := ctx.Value(reservationKey{}).(*memory.Reservation); r != nil {
		if err := r.Reserve(ctx, size); err != nil {
			return 0, nil, err
		}
	}
	release, err = j.transfers.Acquire(ctx, size)
	return size, release, err
}
