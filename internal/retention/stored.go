package retention

import (
	"context"
	"errors"
	"strings"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// StoredBytes returns the size of the logs and their objects.
func StoredBytes(ctx context.Context, j *journal.Journal) (total int64, err error) {
	for _, name := range []string{j.Names().Stream(), topology.ObjectStream(j.Names().Objects())} {
		info, err := j.Conn().StreamInfo(ctx, name)
		if err != nil {
			return 0, err
		}
		total += int64(info.State.Bytes)
	}
	return total, nil
}

// Count returns how many messages each session has on a subject filter, if any.
func Count(ctx context.Context, j *journal.Journal, filter string) (map[string]uint64, error) {
	counts := map[string]uint64{}
	add := func(subject string, count uint64) {
		session, _ := events.SplitSubject(subject)
		counts[session] += count
	}
	if strings.ContainsAny(filter, "*>") && j.Remote() {
		// The server's list of subjects has no bound in bytes, and could drop a leaf link.
		config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{filter}, HeadersOnly: true}
		return counts, j.Conn().Scan(ctx, j.Names().Stream(), config, func(msg jetstream.Msg, _ *jetstream.MsgMetadata) bool {
			add(msg.Subject(), 1)
			return true
		})
	}
	subjects, err := j.Conn().CountSubjects(ctx, j.Names().Stream(), filter)
	for subject, count := range subjects {
		add(subject, count)
	}
	return counts, err
}

// listObjects returns a bucket's objects by session, with those that are marked as deleted. The bucket need not exist.
func listObjects(ctx context.Context, conn *natsconn.Conn, bucket string) (map[string][]*jetstream.ObjectInfo, error) {
	// nats.go's List can wait for ever for an object that a replica still has and its consumer does not.
	var bySession map[string][]*jetstream.ObjectInfo
	config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{natsconn.MetaSubject(bucket, "") + ">"}}
	err := conn.Retry(ctx, func() error {
		bySession = map[string][]*jetstream.ObjectInfo{}
		return conn.Scan(ctx, topology.ObjectStream(bucket), config, func(msg jetstream.Msg, _ *jetstream.MsgMetadata) bool {
			var object jetstream.ObjectInfo
			if json.Unmarshal(msg.Data(), &object) == nil { // anything else describes no object
				session, _, _ := strings.Cut(object.Name, "/")
				bySession[session] = append(bySession[session], &object)
			}
			return true
		})
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	return bySession, err
}

// objectSubjects returns the filters of a session's chunks, also those of unfinished objects, and of its objects' descriptions.
// Remove the chunks first: only its description leads to those of an object that another NATS client stored.
func objectSubjects(bucket, session string, objects []*jetstream.ObjectInfo) (chunks, descriptions []string) {
	chunks = []string{natsconn.ChunkSubject(bucket, session+".*")}
	for _, object := range objects {
		if events.ValidateID("object", object.NUID) == nil {
			chunks = append(chunks, natsconn.ChunkSubject(bucket, object.NUID))
		}
		descriptions = append(descriptions, natsconn.MetaSubject(bucket, object.Name))
	}
	return chunks, descriptions
}
