package stack

import (
	"context"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
)

func TestChaos(t *testing.T) {
	full := os.Getenv(modeVariable) == "full"
	calls, serverFaults := agents, 2
	if full {
		calls, serverFaults = 2000, 8
	}
	seed := chaosSeed()
	for _, topology := range []string{"single", "cluster"} {
		t.Run(topology, func(t *testing.T) {
			if !full {
				t.Parallel()
			}
			l := layout{
				single: topology == "single", copies: map[string]int{}, shell: map[string]string{"MOCK_SEQUENCE": "random"},
				flags: map[string][]string{"mock": {"--text", answer, "--seed", strconv.FormatUint(seed, 10)}},
			}
			for _, service := range services {
				l.copies[service] = 2
			}
			s := up(t, l)
			t.Logf("%s_SEED=%d", modeVariable, seed)
			s.chaos(seed, calls, serverFaults)
		})
	}
}

func chaosSeed() uint64 {
	if given := os.Getenv(modeVariable + "_SEED"); given != "" {
		return must(strconv.ParseUint(given, 10, 64))
	}
	return rand.Uint64()
}

// chaos keeps up calls and faults until there have been enough of both, then audits.
func (s *stack) chaos(seed uint64, calls, serverFaults int) {
	t, start := s.t, time.Now()
	n, crowd := &nemesis{stack: s, admin: rig.JournalOf(s.client("observer"))}, &load{t: t}
	first, second := s.client("agent"), s.client("agent")
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { crowd.run(ctx, seed, first, second) })
	for i, service := range services {
		running.Go(func() { n.harmService(ctx, service, rand.New(rand.NewPCG(seed, uint64(agents+i)))) })
	}
	n.harmServers(func(rounds int) bool { return rounds >= serverFaults && crowd.count() >= calls })
	stop()
	running.Wait()
	took := time.Since(start)

	f := s.audit(crowd.accepted)
	t.Logf("in %s: %d calls in %d sessions, %d answered; %d attempts, %d provider requests",
		took.Round(time.Second), len(crowd.accepted), f.sessions, f.answered, f.attempts, f.providerRequests)
	t.Logf("%d kills (%d of NATS), %d pauses, %d restarts; an agent was told %d times that a service was not running",
		n.kills.Load(), n.serverKills.Load(), n.pauses.Load(), n.restarts.Load(), crowd.interruptions)
	t.Logf("lost %d, duplicated %d, longest recovery %s (%s)", f.lost, f.duplicated, f.recovery.Round(100*time.Millisecond), f.slowest)
	if f.answered < len(crowd.accepted)/2 {
		t.Error("most calls failed, so the run shows little")
	}
}
