package main

import (
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

// TestOwnServer is a program that embeds nats-server, with no port, and serves a call on it.
func TestOwnServer(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ns, err := server.NewServer(&server.Options{JetStream: true, StoreDir: t.TempDir(), SyncAlways: true, DontListen: true, NoSigs: true})
	must(err)
	ns.Start()
	defer ns.Shutdown()
	if !ns.ReadyForConnections(time.Minute) {
		t.Fatal("the server is not ready")
	}
	nc, err := nats.Connect("", nats.InProcessServer(ns))
	must(err)
	defer nc.Close()

	config, err := llmbus.LoadConfig(os.Getenv("LLMBUS_CONFIG"))
	must(err)
	pipeline, err := llmbus.Start(t.Context(), nc, config)
	must(err)
	outcome, err := pipeline.Client().NewSession(nil).Ask(t.Context(), bus.Prompt("hi"))
	if outcome.Text() != mock.DefaultText {
		t.Errorf("outcome = %+v, %v", outcome, err)
	}
	must(pipeline.Close())
}
