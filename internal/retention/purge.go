// Package retention measures a namespace's storage against its quotas, and removes sessions from it.
package retention

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// PurgeStart removes everything before a position in one step, but stops at
// the first message that is no session's. It returns where it stopped.
func PurgeStart(ctx context.Context, j *journal.Journal, before uint64) (uint64, error) {
	for _, subjects := range j.Stream().CachedInfo().Config.Subjects {
		if subjects == j.Names().Subject("*", events.KindAny) || subjects == j.Names().Stop("*") {
			continue
		}
		if first, err := j.NextOn(ctx, subjects, 0); err != nil {
			return 0, err
		} else if first.Position != 0 {
			before = min(before, first.Position)
		}
	}
	return before, Purge(ctx, j, "", before)
}

// Purge removes the messages on a subject, or on all if that is empty, that come before a position.
func Purge(ctx context.Context, j *journal.Journal, subject string, before uint64) error {
	if before <= 1 {
		return nil // the server would take 0 for no bound at all
	}
	return j.Conn().RetrySlowRequest(ctx, func(ctx context.Context) error {
		return j.Stream().Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(before))
	})
}

// Overwrite removes the messages on a subject that come before a position, one by one, and has
// the server fill their place on disk with random bytes. It reports whether it was done by the deadline.
func Overwrite(ctx context.Context, j *journal.Journal, subject string, before uint64, deadline time.Time) (bool, error) {
	for position := uint64(0); ; {
		next, err := j.NextOn(ctx, subject, position)
		if position = next.Position; err != nil || position == 0 || position >= before {
			return err == nil, err
		}
		if time.Now().After(deadline) {
			return false, nil
		}
		if err := j.Conn().RetrySlowRequest(ctx, func(ctx context.Context) error { return j.Stream().SecureDeleteMsg(ctx, position) }); err != nil {
			return false, err
		}
	}
}

// Count returns how many messages each session has on a subject filter, if any.
func Count(ctx context.Context, j *journal.Journal, filter string) (counts map[string]uint64, err error) {
	err = j.Conn().RetrySlowRequest(ctx, func(ctx context.Context) error {
		stream, err := j.Conn().JS.Stream(ctx, j.Names().Stream())
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(filter))
		if err != nil {
			return err
		}
		counts = make(map[string]uint64, len(info.State.Subjects))
		for subject, count := range info.State.Subjects {
			session, _ := events.SplitSubject(subject)
			counts[session] += count
		}
		return nil
	})
	return counts, err
}

// PurgeObjects removes the objects of the sessions that pick chooses, and returns how many there were.
func PurgeObjects(ctx context.Context, j *journal.Journal, pick func(session string) bool) (count int, err error) {
	err = j.Conn().RetrySlowRequest(ctx, func(ctx context.Context) error {
		store, err := j.Objects(ctx)
		if err != nil {
			return err
		}
		removed, err := purgeBucket(ctx, j, store, j.Names().Objects(), pick)
		count += removed
		return err
	})
	if err != nil {
		err = fmt.Errorf("remove objects: %w", err)
	}
	return count, err
}

func purgeBucket(ctx context.Context, j *journal.Journal, store jetstream.ObjectStore, bucket string, pick func(session string) bool) (count int, err error) {
	objects, err := store.List(ctx, jetstream.ListObjectsShowDeleted())
	if errors.Is(err, jetstream.ErrNoObjectsFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	stream, err := j.Conn().JS.Stream(ctx, topology.ObjectStream(bucket))
	if err != nil {
		return 0, err
	}
	for _, object := range objects {
		if session, _, _ := strings.Cut(object.Name, "/"); !pick(session) {
			continue
		}
		// The store's own Delete first writes a marker, which needs room and keeps the name for ever.
		for _, subject := range []string{"C." + object.NUID, "M." + base64.URLEncoding.EncodeToString([]byte(object.Name))} {
			if err := stream.Purge(ctx, jetstream.WithPurgeSubject("$O."+bucket+"."+subject)); err != nil {
				return count, err
			}
		}
		count++
	}
	return count, nil
}
