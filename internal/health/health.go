// Package health answers /healthz for a process.
package health

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
)

const (
	// timeout bounds one round of checks, and is less than a health client waits.
	timeout = 2 * time.Second
	// maxAge is how long a result is reused. /healthz needs no token, and a check costs requests to NATS.
	maxAge = 100 * time.Millisecond
)

// StorageFull is the problem of a process whose new calls are refused.
const StorageFull = "storage is full, so new calls are refused"

// Checks is the conditions of a process's health. A nil *Checks takes no checks.
type Checks struct {
	logger *slog.Logger

	mu     sync.Mutex
	checks []*check

	running sync.Mutex // guards what follows
	problem string
	checked time.Time
}

type check struct {
	problem string
	run     func(context.Context) error
}

// New returns the checks that every process has. Its services add their own.
func New(j *journal.Journal) *Checks {
	c := &Checks{logger: j.Logger()}
	c.Add("no connection to NATS", func(context.Context) error {
		if !j.Conn().IsConnected() {
			return nats.ErrDisconnected
		}
		return nil
	})
	c.Add("the stream does not answer", func(ctx context.Context) error {
		_, err := j.StreamInfo(ctx)
		return err
	})
	c.Add("the NATS server refuses writes", func(context.Context) error { return j.WriteError() })
	return c
}

// Add makes the process unhealthy whenever run fails, until remove is called.
// Anybody may read problem. The error, which may name paths, is only logged.
func (c *Checks) Add(problem string, run func(context.Context) error) (remove func()) {
	if c == nil {
		return func() {}
	}
	added := &check{problem, run}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checks = append(c.checks, added)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.checks = slices.DeleteFunc(c.checks, func(other *check) bool { return other == added })
	}
}

// ServeHTTP answers 200, or 503 with the first problem.
func (c *Checks) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if problem := c.firstProblem(context.WithoutCancel(r.Context())); problem != "" {
		http.Error(w, problem, http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (c *Checks) firstProblem(ctx context.Context) string {
	c.running.Lock()
	defer c.running.Unlock()
	if time.Since(c.checked) < maxAge {
		return c.problem
	}
	c.mu.Lock()
	checks := slices.Clone(c.checks)
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	problem := ""
	for _, check := range checks {
		if err := check.run(ctx); err != nil {
			problem = check.problem
			if problem != c.problem {
				c.logger.Warn("unhealthy: "+problem, "why", err)
			}
			break
		}
	}
	c.problem, c.checked = problem, time.Now()
	return problem
}
