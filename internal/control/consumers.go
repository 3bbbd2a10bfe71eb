package control

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
)

// Consumers lists the log's durable consumers: the services', the archives' and the users'.
func Consumers(ctx context.Context, j *journal.Journal) (durable []*jetstream.ConsumerInfo, err error) {
	err = j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		durable = nil
		list := j.Stream().ListConsumers(ctx)
		for info := range list.Info() {
			if info.Config.Durable != "" || info.Config.InactiveThreshold == 0 {
				durable = append(durable, info)
			}
		}
		return list.Err()
	})
	if err != nil {
		return nil, fmt.Errorf("list the consumers of %s: %w", j.Names().Stream(), err)
	}
	return durable, nil
}

// ArchiveOf returns the id of the archive whose recorder owns a consumer, or "" if none does.
func ArchiveOf(names topology.Names, consumer *jetstream.ConsumerInfo) string {
	archive, isRecorder := strings.CutPrefix(consumer.Name, names.Recorder(""))
	if !isRecorder || consumer.Config.Metadata[topology.SyncedKey] == "" {
		return ""
	}
	return archive
}

// Archives returns the ids of the namespace's archives, whether their recorders are running or not.
func Archives(ctx context.Context, j *journal.Journal) (ids []string, err error) {
	consumers, err := Consumers(ctx, j)
	for _, consumer := range consumers {
		if id := ArchiveOf(j.Names(), consumer); id != "" {
			ids = append(ids, id)
		}
	}
	return ids, err
}
