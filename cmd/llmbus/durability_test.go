package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestDurabilityWarnsOfAllButAReplicatedStreamOnDisk(t *testing.T) {
	for want, c := range map[string]struct {
		stream jetstream.StreamConfig
		level  slog.Level
	}{
		"in memory":       {jetstream.StreamConfig{Replicas: 3, Storage: jetstream.MemoryStorage}, slog.LevelWarn},
		"does not hold":   {jetstream.StreamConfig{Replicas: 1, PersistMode: jetstream.AsyncPersistMode}, slog.LevelWarn},
		"one copy":        {jetstream.StreamConfig{Replicas: 1}, slog.LevelWarn},
		"on 2 of 3 nodes": {jetstream.StreamConfig{Replicas: 3}, slog.LevelInfo},
		"on 3 of 5 nodes": {jetstream.StreamConfig{Replicas: 5}, slog.LevelInfo},
	} {
		if level, got := durability(c.stream); level != c.level || !strings.Contains(got, want) {
			t.Errorf("%s %q, want %s and %q", level, got, c.level, want)
		}
	}
}
