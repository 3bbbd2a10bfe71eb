package topology

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
)

// Where an account requires sizes, a new stream takes one part in this many of what the account has not yet reserved.
const (
	logShare     = 3
	objectsShare = 3
	bucketShare  = 64
	replayShare  = 8
)

const (
	// assumedBytes stands in for the limit of an account that requires sizes and has none.
	assumedBytes = 12 << 30
	// smallestSize is the least that is worth asking a server for.
	smallestSize = 64 << 10
)

// size says how large to make a stream.
type size struct {
	stream string // empty for one that can only be created, not updated
	// wanted is the size that the settings ask for, and least how far the account may cut it. Either may be none.
	wanted, least int64
	share         int64 // applies if none is wanted
}

// in returns the MaxBytes of a stream whose present one is current. A stream that needs none gets -1.
func (s size) in(tier Tier, current int64) int64 {
	current = max(current, 0)
	available := int64(math.MaxInt64)
	if tier.Limit > 0 {
		available = tier.Limit - tier.Reserved + current
	} else if s.wanted <= 0 {
		available = assumedBytes
	}
	var bytes int64
	switch {
	case !tier.SizeRequired && s.least <= 0:
		return -1
	case s.wanted > 0:
		bytes = min(s.wanted, max(available/4*3, current)) // the other streams need some too
	case current > 0:
		return current
	default:
		bytes = available / s.share
	}
	if tier.StreamLimit > 0 {
		bytes = min(bytes, tier.StreamLimit)
	}
	return max(bytes, s.least, smallestSize)
}

// sizer fits streams of one kind into an account.
type sizer struct {
	conn     *natsconn.Conn
	storage  jetstream.StorageType
	replicas int
}

// create calls apply with the stream's size. A client cannot see a server's own limit, so it halves a size that is refused.
func (z sizer) create(ctx context.Context, s size, apply func(maxBytes int64) error) error {
	account, err := ReadAccount(ctx, z.conn)
	if err != nil {
		return err
	}
	var current, stored int64
	if s.stream != "" {
		info, err := z.conn.StreamInfo(ctx, s.stream)
		if err == nil {
			current, stored = info.Config.MaxBytes, int64(info.State.Bytes)
		} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
	}
	bytes := s.in(account.Tier(z.storage, z.replicas), current)
	if bytes < 0 {
		return apply(bytes)
	}
	// A server would drop messages to meet a size below what is stored.
	least := max(s.least, stored, smallestSize)
	for refused := false; ; refused = true {
		err := apply(max(bytes, least))
		switch {
		case bytes <= least, err != nil && !isTooLarge(err), err == nil && (!refused || s.stream == ""):
			return err
		case err == nil:
			return apply(max(bytes/2, least)) // the size that fits may be all that the server has
		}
		bytes /= 2
	}
}

func isTooLarge(err error) bool {
	return natsconn.HasCode(err, codeMemoryExceeded, codeStorageExceeded) ||
		natsconn.HasCode(err, codeNoPeers) && strings.Contains(err.Error(), "insufficient storage")
}

// CreateForReplay calls create for a stream or bucket of replayed events: with one
// replica and no size or, if the account refuses that, with what the account requires.
func CreateForReplay(ctx context.Context, conn *natsconn.Conn, storage jetstream.StorageType, create func(replicas int, maxBytes int64) error) error {
	if err := create(1, -1); !natsconn.HasCode(err, codeSizeRequired, codeStorageExceeded) {
		return err
	}
	account, err := ReadAccount(ctx, conn)
	if err != nil {
		return err
	}
	replicas := account.fewestReplicas()
	return sizer{conn, storage, replicas}.create(ctx, size{share: replayShare}, func(maxBytes int64) error { return create(replicas, maxBytes) })
}
