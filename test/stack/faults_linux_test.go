package stack

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
)

const (
	pauseTime = topology.Lease + 2*time.Second
	// calmTime is the mean time from a fault to the next on the same service, or on
	// the servers. Faults on different ones are independent, and so overlap.
	calmTime = 5 * time.Second
	// workerGrace is the stop grace period of a worker or a tool, which have no container.
	workerGrace = 40 * time.Second
)

// fault does something to processes, and returns when they are running again.
type fault func(n *nemesis, victims ...*process)

// nemesis harms a stack and counts what it did.
type nemesis struct {
	*stack
	admin                   *journal.Journal
	kills, pauses, restarts atomic.Int32
	serverKills             atomic.Int32
}

func kill(n *nemesis, victims ...*process) {
	for _, p := range victims {
		p.kill()
		if n.kills.Add(1); slices.Contains(nodes, p.service) {
			n.serverKills.Add(1)
		}
	}
	time.Sleep(time.Second)
	for _, p := range victims {
		p.start()
	}
}

func pause(n *nemesis, victims ...*process) {
	for _, p := range victims {
		p.signal(syscall.SIGSTOP)
		n.pauses.Add(1)
	}
	time.Sleep(pauseTime)
	for _, p := range victims {
		p.signal(syscall.SIGCONT)
	}
}

func restart(n *nemesis, victims ...*process) {
	for _, p := range victims {
		grace := workerGrace
		if container, ok := n.project.Services[p.service]; ok {
			grace = time.Duration(*container.StopGracePeriod)
		}
		p.terminate(grace)
		n.restarts.Add(1)
		p.start()
	}
}

func (n *nemesis) strike(f fault, victims ...*process) {
	f(n, victims...)
	n.awaitHealth(victims...)
}

// harmService deals each fault to a service in random order, and again until ctx ends.
func (n *nemesis) harmService(ctx context.Context, service string, random *rand.Rand) {
	both := n.running[service]
	one := func() []*process { return both[random.IntN(len(both)):][:1] }
	faults := []func(){
		func() { n.strike(kill, one()...) },
		func() { n.strike(kill, both...) },
		func() { n.strike(pause, one()...) },
		func() { n.strike(restart, one()...) },
	}
	for {
		for _, i := range random.Perm(len(faults)) {
			if backoff.Sleep(ctx, time.Duration(random.Int64N(int64(2*calmTime)))) != nil || n.t.Failed() {
				return
			}
			faults[i]()
		}
	}
}

// harmServers deals each fault in turn to the node that leads the log, and kills all nodes at once as every fourth.
func (n *nemesis) harmServers(enough func(rounds int) bool) {
	var everyNode []*process
	for _, name := range n.nodes() {
		everyNode = append(everyNode, n.running[name]...)
	}
	for round := 0; ; round++ {
		if time.Sleep(calmTime); enough(round) || n.t.Failed() {
			return
		}
		if round%4 == 3 {
			n.strike(kill, everyNode...)
		} else {
			n.strike([]fault{kill, pause, restart}[round%4], n.leader()...)
		}
		// The next fault comes once every node has caught up, as in a rolling restart.
		for _, node := range everyNode {
			eventually(n.t, node.name+" has not caught up", func() error { return get("http://" + n.addresses[node.name+":8222"] + "/healthz") })
		}
	}
}

func (n *nemesis) leader() (leader []*process) {
	eventually(n.t, "the log has no leader", func() error {
		stream, err := n.admin.Conn().JS.Stream(n.t.Context(), n.admin.Names().Stream())
		if err != nil {
			return err
		}
		if leader = n.running[nodes[0]]; !n.single {
			leader = n.running[stream.CachedInfo().Cluster.Leader]
		}
		if len(leader) == 0 {
			return errors.New("it is electing one")
		}
		return nil
	})
	return leader
}
