package embedded

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/disk"
)

const superviseEvery = time.Second

// Supervise looks after the server's disk until Close. It keeps the reserve, and
// restarts the server on the same address after a failed write, since a stream then
// refuses all writes for as long as the server runs. Until the disk has room, the
// old server stays to answer reads. Call it after StageInMemory.
func (s *Server) Supervise() {
	dir, logger := s.options.StoreDir, s.options.Logger
	if err := fillReserve(dir); err != nil {
		logger.Warn("could not keep room in reserve for a full disk", "error", err)
	}
	s.unsupervise = backoff.Every(context.Background(), superviseEvery, func(context.Context) {
		if !makeRoom(dir) {
			return
		}
		if s.checkWrites() == nil {
			limitToDisk(s.nats.Load(), dir)
			_ = fillReserve(dir) // tried again in a second
			return
		}
		logger.Warn("restarting the embedded NATS server, which stores nothing more after a failed write")
		if err := s.restart(); err != nil {
			logger.Error("will try again", "error", err)
		}
	})
}

// Check returns why the server can store nothing, or nil.
func (s *Server) Check(context.Context) error {
	if !hasRoom(s.options.StoreDir, minFreeBytes, minFreeInodes) {
		return errors.New("its disk is full")
	}
	return s.checkWrites()
}

func (s *Server) checkWrites() error {
	ns := s.nats.Load()
	if !ns.Running() {
		return errors.New("it is not running")
	}
	// This goes by the wording, since a stream that is being created also counts as unhealthy for a moment.
	if problem := ns.Healthz(&server.HealthzOptions{}).Error; strings.Contains(problem, "write error") {
		return errors.New(problem)
	}
	return nil
}

// limitToDisk raises the account's limit to the size of the disk, so that clients see
// one. The server's own default is a share of what is free at its start, and never changes.
func limitToDisk(ns *server.Server, storeDir string) {
	account := ns.GlobalAccount()
	limits := account.JetStreamUsage().Limits
	if size := disk.Measure(storeDir).Bytes; size > max(limits.MaxStore, 0) {
		limits.MaxStore = size
		_ = account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}) // the recorder reports the disk too
	}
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
	s.nats.Store(next.nats.Load())
	if s.staged != "" {
		s.StageInMemory(s.staged)
	}
	return nil
}
