// Command bench measures llmbus on this machine, on default settings, beside
// baselines taken in the same run. Everything stays on loopback.
//
//	go run ./bench [-rounds 5] [row ...]
package main

import (
	"context"
	"errors"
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
	sessions = flag.Int("sessions", 200_000, "how many sessions the full-store row stores")
	chunks   = flag.Int("chunks", 1_000_000, "how many chunks the logs row stores; slow-logs stores a fiftieth")
	rounds   = flag.Int("rounds", 5, "how often a row is measured, each time on new processes")
	role     = flag.String("role", "", "for the benchmark's own child processes: provider, client, a NATS server's configuration file, or the URL that a floor forwards to")
)

type row struct {
	name string
	run  func(context.Context, *lab) error
	once bool // it takes minutes, or repeats its calls itself
}

var rows = []row{
	{name: "live-50", run: gatewayLoad{model: "paced-200", clients: 50}.measure},
	{name: "live-500", run: gatewayLoad{model: "paced-200", clients: 500}.measure},
	{name: "live-1500", run: gatewayLoad{model: "paced-200", clients: 1500}.measure},
	{name: "disk", run: diskRow, once: true},
	{name: "long", run: gatewayLoad{model: "burst-500", clients: 64}.measure},
	{name: "short", run: gatewayLoad{model: "burst-20", clients: 64}.measure},
	{name: "budget", run: budgetRow},
	{name: "lone", run: gatewayLoad{model: "burst-20", clients: 1}.measure},
	{name: "outside", run: deployed(deployment{nodes: 1})},
	{name: "cluster", run: deployed(deployment{nodes: 3})},
	{name: "callers-2", run: deployed(deployment{nodes: 1, moreCallers: 1})},
	{name: "callers-4", run: deployed(deployment{nodes: 1, moreCallers: 3})},
	{name: "agents", run: agentsRow},
	{name: "turn-100", run: conversationRow},
	{name: "client", run: clientRow},
	{name: "logs", run: logsRow, once: true},
	{name: "slow-logs", run: slowLogsRow, once: true},
	{name: "turn-1000", run: longSessionRow},
	{name: "larger-calls", run: largerCallsRow},
	{name: "full-store", run: fullStoreRow, once: true},
	{name: "interfaces", run: atEachSize(timeCalls, timeDialects, timeReads), once: true},
	{name: "responses", run: atEachSize(timeResponses), once: true},
	{name: "embeddings", run: atEachSize(timeEmbeddings), once: true},
	{name: "tools", run: atEachSize(timeTools), once: true},
	{name: "sessions", run: atEachSize(timeSessions), once: true},
	{name: "exec", run: atEachSize(timeExec), once: true},
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	var err error
	if *role != "" {
		err = playRole(*role, flag.Args())
	} else {
		err = run(flag.Args())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(wanted []string) error {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	if i := slices.IndexFunc(wanted, func(name string) bool { return !slices.Contains(names, name) }); i >= 0 {
		return fmt.Errorf("unknown row %q: want some of %v", wanted[i], names)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	l, err := newLab(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	var errs []error
	for _, r := range rows {
		if ctx.Err() == nil && (len(wanted) == 0 || slices.Contains(wanted, r.name)) {
			errs = append(errs, r.measure(ctx, l))
		}
	}
	return errors.Join(errs...)
}

func (r row) measure(ctx context.Context, l *lab) error {
	fmt.Printf("\n== %s\n", r.name)
	defer printFigures()
	for range *rounds {
		if err := r.run(ctx, l); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		if r.once {
			break
		}
	}
	return nil
}
