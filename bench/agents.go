package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
)

const stepsPerRun = 10

// agentsRow drives runs whose steps are a reply of 30 tokens and a durable tool that returns 500 bytes at once.
func agentsRow(ctx context.Context, l *lab) error {
	look := bus.NewTool("look", "Looks.", func(context.Context, struct{}) (string, error) { return filler[:500], nil })
	agent := bus.Agent{Model: "burst-30", Tools: []bus.Tool{look}}
	return withClient(ctx, l, func(client *bus.Client, _ *child) error {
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
		}
		return errors.Join(errs...)
	})
}

// conversationRow sends a conversation that grows to 500 kB in 100 turns, whole each time and with no session header.
func conversationRow(ctx context.Context, l *lab) error {
	floor, err := startRole("http://" + l.provider.http)
	if err != nil {
		return err
	}
	defer floor.stop()
	server, err := l.serve(deployment{})
	if err != nil {
		return err
	}
	defer server.stop()
	base, baseErr := converse(ctx, floor)
	ours, err := converse(ctx, server)
	compare("turn 100 of 500 kB, p50 of turns 96 to 104", "ms", ours, "floor", base)
	return errors.Join(baseErr, err)
}

func converse(ctx context.Context, server *child) (p50 float64, err error) {
	var messages strings.Builder
	turns := func(count int) load {
		return drive(ctx, 1, 0, func(n int) bool { return n <= count }, func(ctx context.Context, _ string) ([]time.Duration, error) {
			fmt.Fprintf(&messages, `{"role":"user","content":"%s"}`, strings.Join(passage(1020), ""))
			var reply strings.Builder
			_, err := streamTurn(ctx, http.DefaultClient, server.baseURL(), "burst-20", messages.String(), &reply)
			fmt.Fprintf(&messages, `,{"role":"assistant","content":"%s"},`, &reply)
			return nil, err
		})
	}
	before, last := turns(95), turns(9)
	return percentileMs(last.took, 50), errors.Join(before.err(), last.err())
}
