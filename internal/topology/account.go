package topology

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
)

// Account is a NATS account's limits and usage: one set for all streams, or a tier for each number of replicas.
type Account struct{ Info jetstream.AccountInfo }

// Tier is an account's limits on one kind of stream, in bytes of one replica. A limit that is not positive is none.
type Tier struct {
	Limit, Used  int64
	Reserved     int64 // by the sizes of streams
	StreamLimit  int64
	SizeRequired bool
}

// ReadAccount asks for the connection's account.
func ReadAccount(ctx context.Context, conn *natsconn.Conn) (account Account, err error) {
	err = conn.RetryRequest(ctx, func(ctx context.Context) error {
		info, err := conn.JS.AccountInfo(ctx)
		if err != nil {
			return fmt.Errorf("read the account's limits: %w", err)
		}
		account.Info = *info
		return nil
	})
	return account, err
}

// Tier returns the limits that apply to a stream.
func (a Account) Tier(storage jetstream.StorageType, replicas int) Tier {
	// Usage counts every replica. So does an account's single limit, but a tier's is for one.
	copies, limitCopies := int64(max(replicas, 1)), int64(1)
	t, tiered := a.Info.Tiers["R"+strconv.FormatInt(copies, 10)]
	if !tiered {
		t, limitCopies = a.Info.Tier, copies
	}
	limits := t.Limits
	if storage == jetstream.MemoryStorage {
		return Tier{limits.MaxMemory / limitCopies, int64(t.Memory) / copies, int64(t.ReservedMemory), limits.MemoryMaxStreamBytes, limits.MaxBytesRequired}
	}
	return Tier{limits.MaxStore / limitCopies, int64(t.Store) / copies, int64(t.ReservedStore), limits.StoreMaxStreamBytes, limits.MaxBytesRequired}
}

// fewestReplicas returns the smallest number of replicas for which the account has storage.
func (a Account) fewestReplicas() int {
	var allowed []int
	for name, tier := range a.Info.Tiers {
		if replicas, err := strconv.Atoi(strings.TrimPrefix(name, "R")); err == nil && tier.Limits.MaxStore != 0 {
			allowed = append(allowed, replicas)
		}
	}
	if len(allowed) == 0 {
		return 1
	}
	return slices.Min(allowed)
}
