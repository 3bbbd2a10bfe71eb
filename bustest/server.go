package bustest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// startServer gives the kit a server of its own, and returns the connection for its services.
func (k *Kit) startServer(t testing.TB, config llmbus.Config) *nats.Conn {
	t.Helper()
	server, err := embedded.Start(embedded.Options{StoreDir: t.TempDir(), Listen: embedded.AnyPort, Token: config.Token, Logger: config.Logger})
	check(t, err)
	t.Cleanup(server.Close)
	connect := func() *nats.Conn {
		nc, err := server.Connect()
		check(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
	k.Conn, k.URL, k.Namespace = connect(), server.URL(), string(events.DefaultNamespace)
	if config.Token != "" {
		k.URL = strings.Replace(k.URL, "://", "://"+config.Token+"@", 1)
	}
	check(t, topology.Provision(context.WithoutCancel(t.Context()), k.Conn, events.DefaultNamespace, topology.Storage{InMemory: true}))
	return connect()
}

// useServer gives the kit a fresh namespace on the user's server, until the test ends.
func (k *Kit) useServer(t testing.TB, nc *nats.Conn) {
	t.Helper()
	k.Conn, k.URL, k.Namespace = nc, nc.ConnectedUrl(), "test-"+strings.ToLower(rand.Text()[:16])
	t.Cleanup(func() {
		if err := removeNamespace(nc, k.Namespace); err != nil {
			t.Errorf("bustest: remove namespace %s: %v", k.Namespace, err)
		}
	})
}

// removeNamespace deletes every stream, bucket and object store that has the random namespace in its name.
func removeNamespace(nc *nats.Conn, namespace string) error {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	// Deleting while listing would shift the list's pages.
	var own []string
	streams := js.StreamNames(ctx)
	for name := range streams.Name() {
		if strings.Contains(name, namespace) {
			own = append(own, name)
		}
	}
	err = streams.Err()
	for _, name := range own {
		err = errors.Join(err, js.DeleteStream(ctx, name))
	}
	return err
}
