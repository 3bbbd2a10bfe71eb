package retention

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// objectList has one bucket's objects, with those that are marked as deleted, and any that have gone since it read of them.
// A delete of many sessions shares one, so that it reads the bucket once and not once for each.
type objectList struct {
	mu        sync.Mutex
	last      uint64                                      // the position of the latest description read
	bySession map[string]map[string]*jetstream.ObjectInfo // and then by name
}

// update reads the descriptions that are new. The bucket need not exist.
func (l *objectList) update(ctx context.Context, conn *natsconn.Conn, bucket string) error {
	// nats.go's List can wait for ever for an object that a replica still has and its consumer does not.
	config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{natsconn.MetaSubject(bucket, "") + ">"}, DeliverPolicy: jetstream.DeliverByStartSequencePolicy}
	l.mu.Lock()
	config.OptStartSeq = l.last + 1
	l.mu.Unlock()
	err := conn.Retry(ctx, func() error { return conn.Scan(ctx, topology.ObjectStream(bucket), config, l.add) })
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	return err
}

func (l *objectList) add(msg jetstream.Msg, meta *jetstream.MsgMetadata) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	var object jetstream.ObjectInfo
	if meta.Sequence.Stream <= l.last || json.Unmarshal(msg.Data(), &object) != nil { // it was read already, or describes no object
		return true
	}
	session, _, _ := strings.Cut(object.Name, "/")
	if l.bySession == nil {
		l.bySession = map[string]map[string]*jetstream.ObjectInfo{}
	}
	if l.bySession[session] == nil {
		l.bySession[session] = map[string]*jetstream.ObjectInfo{}
	}
	l.last, l.bySession[session][object.Name] = meta.Sequence.Stream, &object
	return true
}

func (l *objectList) of(session string) []*jetstream.ObjectInfo {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.bySession[session]))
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
