package stack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/rig"
)

// The short run harms only workers and tools, on one node. The full one also harms the services and the servers.
func TestChaosOfRuns(t *testing.T) {
	full, seed := os.Getenv(modeVariable) == "full", chaosSeed()
	topologies, copies := []string{"single"}, 1
	if full {
		topologies, copies = []string{"single", "cluster"}, 2
	} else {
		t.Parallel()
	}
	for _, topology := range topologies {
		t.Run(topology, func(t *testing.T) {
			provider := httptest.NewServer(http.HandlerFunc(playModel))
			t.Cleanup(provider.Close)
			s := up(t, layout{
				single: topology == "single", provider: provider.Listener.Addr().String(),
				copies: map[string]int{"caller": copies, "assembler": copies, "retrier": copies, "recorder": 1},
			})
			t.Logf("%s_SEED=%d", modeVariable, seed)
			s.launchRole("worker", 3)
			s.launchRole("tool", 2)
			s.chaosOfRuns(seed, full)
		})
	}
}

func (s *stack) effectsFile() string { return filepath.Join(s.dir, "effects.jsonl") }

// launchRole runs copies of this test binary as the NATS user of that name.
func (s *stack) launchRole(role string, copies int) {
	for i := range copies {
		name := fmt.Sprintf("%s-%d", role, i+1)
		p := &process{t: s.t, name: name, service: role, log: filepath.Join(s.dir, name+".log"), argv: []string{must(os.Executable())}, env: []string{
			roleVariable + "=" + role, effectsVariable + "=" + s.effectsFile(), "LLMBUS_NATS=" + s.urls(), "LLMBUS_NATS_PASSWORD=" + password(s.project, role),
		}}
		p.start()
		s.running[role] = append(s.running[role], p)
	}
}

func (s *stack) chaosOfRuns(seed uint64, full bool) {
	t, start := s.t, time.Now()
	n := &nemesis{stack: s, admin: rig.JournalOf(s.client("observer"))}
	crowd := &ticketLoad{t: t, agent: s.client("agent"), approver: s.client("approver"), approved: map[string]time.Time{}}
	customers, calm := 48, calmTime/3
	if full {
		customers, calm = 96, calmTime
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { crowd.run(ctx, seed, customers) })
	for i, p := range append(s.running["worker"], s.running["tool"]...) {
		running.Go(func() { n.harmRole(ctx, p, i, calm, rand.New(rand.NewPCG(seed, uint64(customers+i)))) })
	}
	if full {
		n.harmBus(seed)
		for crowd.started.Load() <= 1000 && !t.Failed() {
			time.Sleep(time.Second)
		}
	} else {
		time.Sleep(7 * time.Second)
	}
	stop()
	running.Wait()
	took := time.Since(start)

	f := s.auditRuns(crowd)
	t.Logf("in %s: %d runs and %d of sub-agents, %d answered, %d resumed after a failure, %d taken over",
		took.Round(time.Second), len(crowd.tickets), len(f.sessions)-len(crowd.tickets), f.answered, crowd.resumed, f.takeovers)
	t.Logf("%d kills (%d of NATS), %d pauses, %d restarts", n.kills.Load(), n.serverKills.Load(), n.pauses.Load(), n.restarts.Load())
	t.Logf("%d tool starts, %d of them an idempotent one's again; %d unknown outcomes, %d repeats put to a person; %d approvals",
		f.starts, f.restarts, f.unknown, f.repeats, len(crowd.approved))
	if f.answered < len(crowd.tickets)/2 || len(crowd.approved) == 0 || full && (f.unknown == 0 || f.restarts == 0) {
		t.Error("too few runs were answered, approved or interrupted in a tool, so the run shows little")
	}
}

// harmBus harms the services for as long as it takes to deal the servers each fault once. Few runs end meanwhile.
func (n *nemesis) harmBus(seed uint64) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(n.t.Context())
	defer stop()
	for i, service := range []string{"caller", "assembler", "retrier"} {
		running.Go(func() { n.harmService(ctx, service, rand.New(rand.NewPCG(seed+1, uint64(i)))) })
	}
	n.harmServers(func(rounds int) bool { return rounds >= 4 })
}

// harmRole deals a worker or a tool each fault in turn, from the given one on, until ctx ends.
func (n *nemesis) harmRole(ctx context.Context, p *process, first int, calm time.Duration, random *rand.Rand) {
	faults := []fault{kill, pause, restart}
	for i := first; ; i++ {
		eventually(n.t, p.name, func() error {
			if output := p.output(); strings.LastIndex(output, readyLine) < strings.LastIndex(output, " start\n") {
				return errors.New("it is not ready")
			}
			return nil
		})
		if backoff.Sleep(ctx, calm/2+time.Duration(random.Int64N(int64(2*calm)))) != nil || n.t.Failed() {
			return
		}
		faults[i%len(faults)](n, p)
	}
}
