package embedded

import (
	"context"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/disk"
)

const (
	healthCheck = time.Second
	// restartRoom is enough for a server to start and store its state.
	restartRoom = 1 << 20
)

// Supervise restarts the server, on the same address, after a write to its
// disk has failed: a stream then refuses all writes for as long as the server
// runs. Until the disk has room, the old server stays to answer reads. Call it after StageInMemory.
func (s *Server) Supervise() {
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	s.unsupervise = func() {
		stop()
		watching.Wait()
	}
	watching.Go(func() {
		for backoff.Sleep(ctx, healthCheck) == nil {
			if ns := s.nats.Load(); ns.Running() && !refusesWrites(ns) {
				continue
			}
			if d := disk.Measure(s.options.StoreDir); d.Bytes > 0 && d.FreeBytes < restartRoom {
				continue
			}
			s.options.Logger.Warn("restarting the embedded NATS server, which stores nothing more after a failed write")
			if err := s.restart(); err != nil {
				s.options.Logger.Error("will try again", "error", err)
			}
		}
	})
}

func (s *Server) restart() error {
	s.shutDown()
	options := s.options
	if options.Listen != "" {
		host, _, _ := net.SplitHostPort(options.Listen) // it has started on this address
		options.Listen = net.JoinHostPort(host, strconv.Itoa(s.address.Port))
	}
	next, err := Start(options)
	if err != nil {
		return err
	}
	if s.nats.Store(next.nats.Load()); s.staged != "" {
		s.StageInMemory(s.staged)
	}
	return nil
}

// refusesWrites goes by the wording, since a stream that is being created also counts as unhealthy for a moment.
func refusesWrites(ns *server.Server) bool {
	return ns.Running() && strings.Contains(ns.Healthz(&server.HealthzOptions{}).Error, "write error")
}
