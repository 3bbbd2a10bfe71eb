package replayer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
)

// Queue is a list of recorded calls or sessions that live ones claim in order. Its claims
// are in the log's stream, so it holds across processes and restarts.
type Queue struct {
	Route string
	Name  string // any text that is the same in every process
	Size  int
}

// claim gives a place in a queue to an owner. The queue's subject holds the latest
// claim, and <subject>.<owner> holds that owner's.
type claim struct {
	Place int    `json:"place"`
	Owner string `json:"owner"`
}

// claiming keeps two claims on one queue out of one batch, where both conditions would pass.
var claiming [64]sync.Mutex

func queueSubject(j *journal.Journal, q Queue) string {
	all := j.Names().Claims(q.Route)
	return all[:len(all)-1] + token(q.Name)
}

func token(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

// Claim gives owner the queue's next place, from 0, and the same one whenever
// it asks again. It returns the queue's size if other owners have claimed every place.
func Claim(ctx context.Context, j *journal.Journal, q Queue, owner string) (place int, err error) {
	subject, owner := queueSubject(j, q), token(owner)
	lock := &claiming[crc32.ChecksumIEEE([]byte(subject))%uint32(len(claiming))]
	lock.Lock()
	defer lock.Unlock()
	err = j.Conn().Retry(ctx, func() (err error) {
		if place, err = tryClaim(ctx, j, subject, q.Size, owner); errors.Is(err, journal.ErrConflict) {
			return natsconn.ErrUnavailable // another caller was quicker
		}
		return err
	})
	return place, err
}

func tryClaim(ctx context.Context, j *journal.Journal, subject string, size int, owner string) (int, error) {
	latest, position, err := lastClaim(ctx, j, subject)
	if err != nil || latest.Owner == owner {
		return latest.Place, err
	}
	if latest.Place > 0 {
		if own, _, err := lastClaim(ctx, j, subject+"."+owner); err != nil || own.Owner == owner {
			return own.Place, err
		}
	}
	next := claim{latest.Place + 1, owner}
	if next.Place >= size {
		return size, nil
	}
	body, _ := json.Marshal(next) // a string and a number
	condition := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(position, 10)}}
	msgs := []*nats.Msg{{Subject: subject, Data: body, Header: condition}}
	if next.Place < size-1 { // the last place needs no copy: no later claim replaces it
		msgs = append(msgs, &nats.Msg{Subject: subject + "." + owner, Data: body, Header: nats.Header{}})
	}
	err = j.AppendBeside(ctx, msgs...)
	return next.Place, err
}

// lastClaim returns place -1 if there is none.
func lastClaim(ctx context.Context, j *journal.Journal, subject string) (claim, uint64, error) {
	c := claim{Place: -1}
	r, err := j.LastOn(ctx, subject)
	if err == nil && r.Position != 0 {
		if err = json.Unmarshal(r.Body, &c); err != nil {
			err = fmt.Errorf("%w: the claim on %s: %w", journal.ErrUnreadable, subject, err)
		}
	}
	return c, r.Position, err
}

// Claimed returns how many of the queue's places have been given out.
func Claimed(ctx context.Context, j *journal.Journal, q Queue) (int, error) {
	latest, _, err := lastClaim(ctx, j, queueSubject(j, q))
	return latest.Place + 1, err
}

// Rewind forgets every claim on a route, or on all routes if it is "*".
func Rewind(ctx context.Context, j *journal.Journal, route string) error {
	err := j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		return j.Stream().Purge(ctx, jetstream.WithPurgeSubject(j.Names().Claims(route)))
	})
	if err != nil {
		return fmt.Errorf("rewind: %w", err)
	}
	return nil
}
