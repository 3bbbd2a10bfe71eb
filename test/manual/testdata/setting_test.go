package main

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/bus"
)

// What the manual's examples take for granted.
var (
	serverURL     = "nats://" + os.Getenv("NATS_URL")
	ctx           context.Context
	client        *bus.Client
	session       *bus.Session
	nc, otherConn *nats.Conn
)

// printAndStop ends an example that would go on for ever, once it has a result.
var printAndStop func(...any)

func inSetting(t *testing.T, example func() error) {
	var (
		stop context.CancelFunc
		err  error
	)
	ctx, stop = context.WithCancel(t.Context())
	defer stop()
	printAndStop = func(...any) { stop() }
	if client, err = bus.Connect(ctx, serverURL, bus.Options{}); err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if nc, err = nats.Connect(serverURL); err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	otherConn = nc
	if session, err = client.Session("s1", nil); err == nil {
		err = example()
	}
	if err != nil && !errors.Is(err, ctx.Err()) {
		t.Fatal(err)
	}
}
