// Command weather is a tool-using agent. Start `llmbus serve`, then:
//
//	go run ./examples/weather "Do I need a coat in Lisbon?"
//
// Its test replays a recording, and needs neither a key nor a server.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/pkg/bus"
)

func main() {
	if err := run(strings.Join(os.Args[1:], " ")); err != nil {
		fmt.Fprintln(os.Stderr, "weather:", err)
		os.Exit(1)
	}
}

func run(question string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client, err := bus.Connect(ctx, cmp.Or(os.Getenv("LLMBUS_NATS"), nats.DefaultURL), bus.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	outcome, err := advise(ctx, client.NewSession(nil), time.Now(), cmp.Or(question, "Do I need a coat in Lisbon?"))
	if err != nil {
		return err
	}
	_, err = fmt.Println(outcome.Text())
	return err
}
