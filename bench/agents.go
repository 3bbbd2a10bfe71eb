package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

const stepsPerRun = 10

// agentsRow drives runs whose steps are a reply of 30 tokens and, in all but the last, a durable tool that returns 500 bytes at once.
func agentsRow(ctx context.Context, l *lab) error {
	var looks atomic.Int64
	look := bus.NewTool("look", "Looks.", func(context.Context, struct{}) (string, error) {
		looks.Add(1)
		return filler[:500], nil
	})
	agent := bus.Agent{Model: "burst-30", Tools: []bus.Tool{look}}
	return l.withClient(ctx, deployment{}, func(client *bus.Client, _ *child) error {
		var errs []error
		for _, runs := range []int{1, 32} {
			direct := gatewayLoad{model: agent.Model, clients: runs}.run(ctx, l.provider)
			ours := drive(ctx, runs, 0, forAWhile(), func(ctx context.Context, prompt string) ([]time.Duration, error) {
				outcome, err := agent.Run(ctx, client.NewSession(nil), bus.Prompt(prompt))
				if err == nil && outcome.Step != stepsPerRun {
					err = fmt.Errorf("a run took %d steps", outcome.Step)
				}
				return nil, err
			})
			compare(fmt.Sprintf("agent steps, %d at once", runs), "steps/s", ours.callsPerSecond()*stepsPerRun, "the provider's calls alone", direct.callsPerSecond())
			errs = append(errs, direct.err(), ours.err())
			if got, want := int(looks.Swap(0)), len(ours.took)*(stepsPerRun-1); got != want {
				errs = append(errs, fmt.Errorf("the tool ran %d times, want %d", got, want))
			}
		}
		return errors.Join(errs...)
	})
}

// timeTools times a run whose tool is in the agent's process, or behind NATS, and one that a command gives to a worker.
func timeTools(w *stopwatch) error {
	local := bus.NewTool("look", "Looks.", func(context.Context, struct{}) (string, error) { return w.text(), nil })
	stopTools, err := bus.ServeTools(w.server.conn, bus.Options{}, local)
	if err != nil {
		return err
	}
	defer stopTools()
	agentWith := func(tool bus.Tool) bus.Agent {
		return bus.Agent{Name: "desk", Model: "burst-30", Tools: []bus.Tool{tool}}
	}
	allResults := func(session string) error {
		history, err := w.history(session)
		return errors.Join(err, has((stepsPerRun-1)*(w.bytes/7), "naïve")(history))
	}
	run := func(tool bus.Tool) func() (string, error) {
		return func() (string, error) {
			session := w.client.NewSession(nil)
			_, err := agentWith(tool).Run(w.ctx, session, bus.Prompt("go on"))
			return session.ID(), err
		}
	}
	w.time("Agent.Run of ten steps, a local tool", run(local), allResults)
	w.time("Agent.Run of ten steps, a tool over NATS", run(bus.NewRemoteTool[struct{}](w.client, "look", "Looks.")), allResults)

	serving, stop := context.WithCancel(w.ctx)
	served := make(chan error)
	go func() { served <- agentWith(local).Serve(serving, w.client) }()
	w.time("llmbus run of ten steps, on a worker", func() (string, error) {
		session := events.NewID()
		_, err := w.llmbus("", "run", "--session", session, "desk", "go on")
		return session, err
	}, allResults)
	stop()
	return <-served
}
