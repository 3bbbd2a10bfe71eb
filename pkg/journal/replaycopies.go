package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
)

// replayOfKey, in the metadata of a stream that a replay created, names the namespace that was replayed.
const replayOfKey = "llmbus.replayOf"

// PurgeReplayed removes a session from the streams and the bucket that the
// namespace's replays created on this server, and reports whether they held any of it.
func (j *Journal) PurgeReplayed(ctx context.Context, session string) (found bool, err error) {
	err = j.survey(ctx, func(ctx context.Context) error {
		streams := j.js.ListStreams(ctx)
		var errs []error
		for info := range streams.Info() {
			if info.Config.Metadata[replayOfKey] != string(j.names.Namespace) || len(info.Config.Subjects) == 0 {
				continue
			}
			prefix := strings.TrimSuffix(info.Config.Subjects[0], ".*.*")
			held, err := j.purgeCopy(ctx, info.Config.Name, prefix+"."+session+".*")
			found, errs = found || held, append(errs, err)
		}
		store, err := j.js.ObjectStore(ctx, j.names.ReplayObjects())
		if err == nil {
			_, err = j.purgeBucket(ctx, store, j.names.ReplayObjects(), func(id string) bool { return id == session })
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

func (j *Journal) purgeCopy(ctx context.Context, name, subject string) (held bool, err error) {
	stream, err := j.js.Stream(ctx, name)
	if err != nil {
		return false, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject))
	if err != nil || len(info.State.Subjects) == 0 {
		return false, err
	}
	return true, stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
}

// DecodeReplayed returns the event in a replayed message. Large data comes from
// the replay's own object store, so the server needs no namespace.
func DecodeReplayed(ctx context.Context, js jetstream.JetStream, body []byte) (events.Event, error) {
	v, err := events.ParseEnvelope(body)
	if err == nil && v.DataRef != "" {
		v.Raw, err = fetchReplayed(ctx, js, v)
	}
	if err != nil {
		return events.Event{}, err
	}
	return v.Open()
}

func fetchReplayed(ctx context.Context, js jetstream.JetStream, v events.Envelope) ([]byte, error) {
	bucket, name, _ := strings.Cut(strings.TrimPrefix(v.DataRef, refScheme), "/")
	namespace, ok := strings.CutSuffix(bucket, Names{}.Objects())
	if !ok || !strings.HasPrefix(name, v.Session+"/") {
		return nil, fmt.Errorf("dataref %.200q is not an object of session %s", v.DataRef, v.Session)
	}
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	store, err := js.ObjectStore(ctx, Names{events.Namespace(strings.TrimSuffix(namespace, replaySuffix))}.ReplayObjects())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.DataRef, err)
	}
	return store.GetBytes(ctx, name)
}
