package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
)

type gatewayLoad struct {
	model   string
	clients int
	on      deployment
}

// deployed measures short calls and live streams on a deployment. Its CPU and memory are those of all its processes.
func deployed(on deployment) func(context.Context, *lab) error {
	return func(ctx context.Context, l *lab) error {
		return errors.Join(gatewayLoad{"burst-20", 64, on}.measure(ctx, l), gatewayLoad{"paced-200", 500, on}.measure(ctx, l))
	}
}

// measure streams through the floor and then through llmbus, new processes each time.
func (g gatewayLoad) measure(ctx context.Context, l *lab) error {
	floor, err := l.startFloor()
	if err != nil {
		return err
	}
	base := g.run(ctx, floor)
	baseCost := floor.stop()

	server, err := l.serve(g.on)
	if err != nil {
		return err
	}
	ours := g.run(ctx, server)
	behind, err := recorderLag(ctx, server)
	ourCost := server.stop()

	name := fmt.Sprintf("%s, %d clients: ", g.model, g.clients)
	paced, tokens := readModel(g.model)
	perToken := func(c cost, l load) float64 { return float64(c.cpu.Microseconds()) / float64(len(l.took)*tokens) }
	switch {
	case paced:
		compare(name+"lag p99", "ms", percentileMs(ours.lags, 99), "floor", percentileMs(base.lags, 99))
		compare(name+"first token's lag p50", "ms", percentileMs(ours.firstLags, 50), "floor", percentileMs(base.firstLags, 50))
		compare(name+"CPU", "µs/token", perToken(ourCost, ours), "floor", perToken(baseCost, base))
		compare(name+"peak memory", "MB", float64(ourCost.peakMB), "floor", float64(baseCost.peakMB))
	case g.clients == 1:
		compare(name+"call p50", "ms", percentileMs(ours.took, 50), "floor", percentileMs(base.took, 50))
	case tokens > 100:
		compare(name+"throughput", "tokens/s", ours.callsPerSecond()*float64(tokens), "floor", base.callsPerSecond()*float64(tokens))
	default:
		compare(name+"throughput", "calls/s", ours.callsPerSecond(), "floor", base.callsPerSecond())
	}
	report(name+"recorder done", "ms after", behind.Seconds()*1000)
	return errors.Join(err, base.err(), ours.err())
}

// recorderLag times how long a session stored now takes to reach its file, behind all the others.
func recorderLag(ctx context.Context, server *child) (time.Duration, error) {
	began := time.Now()
	client, err := bus.Connect(ctx, server.nats, bus.Options{})
	if err != nil {
		return 0, err
	}
	defer client.Close()
	session := client.NewSession(nil)
	if err := session.Record(ctx, "bench/end", nil); err != nil {
		return 0, err
	}
	for ctx.Err() == nil {
		if files, err := filepath.Glob(filepath.Join(server.data, "sessions", "*", "*", session.ID(), "session.jsonl")); err != nil || len(files) > 0 {
			return time.Since(began), err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return 0, ctx.Err()
}

func (g gatewayLoad) run(ctx context.Context, server *child) load {
	defer httpClient.CloseIdleConnections()
	var ramp time.Duration
	if paced, _ := readModel(g.model); paced {
		ramp = time.Second
	}
	return drive(ctx, g.clients, ramp, forAWhile(), streamer(server.baseURL(), g.model))
}
