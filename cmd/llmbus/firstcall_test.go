package main

import (
	"path/filepath"
	"testing"

	"github.com/llmbus/llmbus"
)

func TestTheEmptyPagesCommandReachesItsBus(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my data")
	for want, s := range map[string]settings{
		"llmbus call --data '" + dir + "' Hello": {Config: llmbus.Config{DataDir: dir, Namespace: "llmbus"}},
		"llmbus call --nats nats://a:4222,b:4222 --nats-domain hub --namespace team Hello": {
			Config: llmbus.Config{DataDir: dir, Namespace: "team", Domain: "hub"}, natsURL: "nats://user:p@ss@a:4222,token@b:4222",
		},
	} {
		if got := s.firstCall(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
