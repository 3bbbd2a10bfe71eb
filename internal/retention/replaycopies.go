package retention

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
)

// PurgeReplayed removes a session from the streams and the bucket that the
// namespace's replays created on this server, and reports whether they held any of it.
func PurgeReplayed(ctx context.Context, j *journal.Journal, session string) (found bool, err error) {
	err = j.Conn().RetrySlowRequest(ctx, func(ctx context.Context) error {
		streams := j.Conn().JS.ListStreams(ctx)
		var errs []error
		for info := range streams.Info() {
			if info.Config.Metadata[topology.ReplayOfKey] != string(j.Names().Namespace) || len(info.Config.Subjects) == 0 {
				continue
			}
			prefix := strings.TrimSuffix(info.Config.Subjects[0], ".*.*")
			held, err := purgeCopy(ctx, j, info.Config.Name, prefix+"."+session+".*")
			found, errs = found || held, append(errs, err)
		}
		store, err := j.Conn().JS.ObjectStore(ctx, j.Names().ReplayObjects())
		if err == nil {
			_, err = purgeBucket(ctx, j, store, j.Names().ReplayObjects(), func(id string) bool { return id == session })
		} else if errors.Is(err, jetstream.ErrBucketNotFound) {
			err = nil
		}
		return errors.Join(append(errs, streams.Err(), err)...)
	})
	if err != nil {
		err = fmt.Errorf("remove replayed copies: %w", err)
	}
	return found, err
}

func purgeCopy(ctx context.Context, j *journal.Journal, name, subject string) (held bool, err error) {
	stream, err := j.Conn().JS.Stream(ctx, name)
	if err != nil {
		return false, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject))
	if err != nil || len(info.State.Subjects) == 0 {
		return false, err
	}
	return true, stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
}
