package main

import (
	"encoding/json"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/mock"
)

func mockCommand() *cli.Command {
	return &cli.Command{
		Name: "mock", Usage: "run a provider that fails as scripted, and print a JSON line for each request",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "listen", Value: "127.0.0.1:0", Usage: "`ADDR` to serve on"},
			&cli.StringFlag{Name: "sequence", Usage: "the `BEHAVIOURS` to spend, one for each request, such as partial_disconnect,success"},
			&cli.StringSliceFlag{Name: "when", Usage: "answer a request that says TEXT with REPLY, given as `TEXT=>REPLY`; may be repeated"},
			&cli.BoolFlag{Name: "repeat-last", Usage: "repeat the last behaviour rather than fail once the sequence is spent"},
			&cli.Uint64Flag{Name: "seed", Usage: "seed `N` for random", DefaultText: "a new one"},
			&cli.StringFlag{Name: "weights", Usage: "the `ODDS` for random, such as success=9,rate_limit=1"},
			&cli.StringFlag{Name: "text", Usage: "the reply's `TEXT`"},
			&cli.DurationFlag{Name: "pace", Value: mock.DefaultPace, Usage: "pause between the deltas of slow_success"},
			&cli.DurationFlag{Name: "retry-after", Value: mock.DefaultRetryAfter, Usage: "the wait that rate_limit asks for"},
			&cli.DurationFlag{Name: "refuse-for", Usage: "how long connection_refused keeps the port closed", DefaultText: "until a client has been refused"},
		},
		Before: noArguments, Action: runMock,
	}
}

func runMock(c *cli.Context) (err error) {
	config := mock.Config{
		Addr: c.String("listen"), RepeatLast: c.Bool("repeat-last"), Seed: c.Uint64("seed"), Text: c.String("text"),
		Pace: c.Duration("pace"), RetryAfter: c.Duration("retry-after"), RefuseFor: c.Duration("refuse-for"), Keep: 1,
	}
	if c.IsSet("sequence") || !c.IsSet("when") {
		if config.Script, err = mock.ParseSequence(c.String("sequence")); err != nil {
			return usagef("--sequence: %w", err)
		}
	}
	for _, rule := range c.StringSlice("when") {
		text, reply, _ := strings.Cut(rule, "=>")
		if text == "" || reply == "" {
			return usagef("--when %.40q: want TEXT=>REPLY", rule)
		}
		config.Script = append(config.Script, mock.When(text, mock.Say(reply)))
	}
	if c.IsSet("weights") {
		if config.Weights, err = mock.ParseWeights(c.String("weights")); err != nil {
			return usagef("--weights: %w", err)
		}
	}
	lines := json.NewEncoder(c.App.Writer)
	var announced sync.WaitGroup
	announced.Add(1)
	config.OnRequest = func(r mock.Request) {
		announced.Wait()
		_ = lines.Encode(struct {
			Type string `json:"type"`
			mock.Request
		}{"request", r}) // the mock serves on with nobody reading
	}
	server, err := mock.Listen(config)
	if err != nil {
		return usage(err)
	}
	defer server.Close()
	err = lines.Encode(struct {
		Type    string `json:"type"`
		BaseURL string `json:"baseURL"`
		Seed    uint64 `json:"seed"`
	}{"ready", server.URL + "/v1", server.Seed()})
	announced.Done()
	if err == nil {
		<-c.Context.Done()
	}
	return err
}
