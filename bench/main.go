// Command bench measures llmbus on this machine, on default settings, beside
// baselines taken in the same run. Everything stays on loopback.
//
//	go run ./bench [gateway] [client] [logs] [growth] [interfaces]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"time"
)

var (
	length   = flag.Duration("d", 5*time.Second, "how long each load starts new calls")
	sessions = flag.Int("sessions", 200_000, "how many sessions the growth part stores")
	chunks   = flag.Int("chunks", 1_000_000, "how many chunk lines the logs part writes")
	role     = flag.String("role", "", "for the benchmark's own child processes: provider, or the URL that a floor forwards to")
)

var parts = []struct {
	name string
	run  func(context.Context, *lab) error
}{{"gateway", gatewayPart}, {"client", clientPart}, {"logs", logsPart}, {"growth", growthPart}, {"interfaces", interfacesPart}}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *role != "" {
		log.Fatal(playRole(*role))
	}
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(wanted []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	l, err := newLab(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	ran := 0
	for _, part := range parts {
		if len(wanted) == 0 || slices.Contains(wanted, part.name) {
			ran++
			fmt.Printf("\n== %s\n", part.name)
			if err := part.run(ctx, l); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	if ran < len(wanted) {
		return fmt.Errorf("unknown part among %v: want gateway, client, logs, growth or interfaces", wanted)
	}
	return nil
}
