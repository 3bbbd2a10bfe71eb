package retention

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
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
