// Package mock is a model provider that fails as scripted: a real HTTP server that speaks the
// openai-chat, openai-responses, anthropic and gemini dialects, chosen by request path, and spends
// one scripted behaviour on each request. It reports wire facts and never judges them.
//
// It shares no code with the clients that it tests.
package mock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Config describes a Server. The zero value listens on a free loopback port with an empty script.
type Config struct {
	Addr       string // 127.0.0.1:0 if empty
	Script     []Step // serves every model that has no script of its own
	RepeatLast bool   // each script repeats its last step and is never spent

	Seed    uint64  // for Random; zero picks one, which Server.Seed reports
	Weights Weights // for Random; a mix of successes and faults if nil

	Text       string        // DefaultText if empty
	RetryAfter time.Duration // what RateLimit asks for; DefaultRetryAfter if zero, no wait if negative
	Pace       time.Duration // of SlowSuccess and of keep-alives; DefaultPace if zero

	// RefuseFor is how long a ConnectionRefused step keeps the port closed, from when it is scripted or
	// from the end of the request before it. If it is zero, Listen on Linux waits for a client instead,
	// and refuses it after a second. See also DefaultRefuseFor, Server.Watch and Server.Reopen.
	RefuseFor time.Duration

	// Keep bounds memory: only this many of the latest requests are remembered. Zero keeps all.
	Keep int
	// OnRequest is called once for each request, when it has ended. Calls never overlap.
	// It must not call Close.
	OnRequest func(Request)
}

// Server is a running mock. Its methods are safe for concurrent use.
type Server struct {
	// URL has no path. An OpenAI client's base URL is URL+"/v1".
	URL string

	config    Config
	awaitsSYN bool   // an outage waits for a client, where the system allows
	nonce     string // keeps this server's ids and private state apart from any other's
	port      *port
	journal   journal
	report    sync.Mutex // serialises OnRequest

	life     context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup // exchanges and outages
	shutdown sync.Once

	mu      sync.Mutex // guards the fields below, and orders arrivals
	arrived int
	scripts map[string]*script // by model; "" is the shared one
	outage  *outage            // nil while the port is open
	watched bool
}

// Listen starts a server. The caller must Close it.
func Listen(c Config) (*Server, error) {
	awaitsSYN := c.RefuseFor == 0
	c, err := c.complete()
	if err != nil {
		return nil, fmt.Errorf("mock: %w", err)
	}
	s := &Server{
		config:    c,
		awaitsSYN: awaitsSYN,
		nonce:     fmt.Sprintf("%08x", rand.Uint32()),
		journal:   journal{keep: c.Keep},
		scripts:   map[string]*script{},
	}
	s.journal.changed.L = &s.journal.mu
	if s.port, err = openPort(c.Addr, http.HandlerFunc(s.handle)); err != nil {
		return nil, fmt.Errorf("mock: %w", err)
	}
	s.URL = s.port.url()
	s.life, s.stop = context.WithCancel(context.Background())
	s.Script("", c.Script...)
	s.port.start()
	return s, nil
}

func (c Config) complete() (Config, error) {
	for i, step := range c.Script {
		if err := step.Behaviour.check(); err != nil {
			return c, fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	c.Weights = maps.Clone(c.Weights)
	if c.Weights == nil {
		c.Weights = defaultWeights()
	}
	if c.Keep < 0 || c.Pace < 0 || c.RefuseFor < 0 {
		return c, fmt.Errorf("none of Keep (%d), Pace (%v) and RefuseFor (%v) may be negative", c.Keep, c.Pace, c.RefuseFor)
	}
	c.Addr = cmp.Or(c.Addr, "127.0.0.1:0")
	c.Seed = cmp.Or(c.Seed, 1+rand.Uint64N(1<<32)) // short enough to type, and exact in any JSON reader
	c.Text = cmp.Or(c.Text, DefaultText)
	c.RetryAfter = cmp.Or(c.RetryAfter, DefaultRetryAfter)
	c.Pace = cmp.Or(c.Pace, DefaultPace)
	c.RefuseFor = cmp.Or(c.RefuseFor, DefaultRefuseFor)
	return c, c.Weights.check()
}

// TB is the part of testing.TB that Start needs.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Start starts a server that plays steps, and closes it when the test ends.
func Start(t TB, steps ...Step) *Server {
	t.Helper()
	return StartConfig(t, Config{Script: steps})
}

// StartConfig is Start with a whole Config.
func StartConfig(t TB, c Config) *Server {
	t.Helper()
	c.RefuseFor = cmp.Or(c.RefuseFor, testRefuseFor)
	s, err := Listen(c)
	if err != nil {
		t.Fatalf("%v", err)
		return nil
	}
	t.Cleanup(s.Close)
	return s
}

// Seed returns the seed that Random uses. Pass it as Config.Seed to get the same draws again.
func (s *Server) Seed() uint64 { return s.config.Seed }

// Script adds steps to the script of one model, which from then on never uses the shared script.
// The empty model names the shared script. A ConnectionRefused step closes the port to all models.
func (s *Server) Script(model string, steps ...Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	newScript := func(when string) *script {
		return &script{when: when, repeatLast: s.config.RepeatLast, dice: newDice(s.config.Weights, s.config.Seed, model+when)}
	}
	if s.scripts[model] == nil {
		s.scripts[model] = newScript("")
	}
	plain := s.scripts[model]
	for _, step := range steps {
		to := plain
		if i := slices.IndexFunc(plain.conditional, func(c *script) bool { return c.when == step.When }); i >= 0 {
			to = plain.conditional[i]
		} else if step.When != "" {
			to = newScript(step.When)
			plain.conditional = append(plain.conditional, to)
		}
		to.steps = append(to.steps, step)
	}
	for _, each := range append([]*script{plain}, plain.conditional...) {
		s.startClock(s.beginOutage(each))
	}
}

// Close cuts every connection, and returns once every request has ended and been reported.
func (s *Server) Close() {
	s.shutdown.Do(func() {
		s.mu.Lock()
		s.stop()
		s.mu.Unlock()
		s.port.close()
		s.running.Wait()
		s.journal.close()
	})
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
