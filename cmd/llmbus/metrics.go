package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/telemetry"
	"github.com/llmbus/llmbus/services/gateway"
)

const (
	metricsPattern = "GET /metrics"
	scrapeTimeout  = 30 * time.Second
)

// measure counts what this process appends from now on. The gateway serves the
// counts, with every service's backlog. A listener at address, if that is set, serves the counts alone.
func (conn *connection) measure(p *host.Pipeline, address string) error {
	metrics := telemetry.NewMetrics()
	p.Journal.OnAppend(metrics.Observe)
	p.Gateway.Mounts = append(p.Gateway.Mounts, gateway.Mount{Pattern: metricsPattern, Handler: metrics.Handler(p.Journal)})
	if address == "" {
		return nil
	}
	listener, err := guard.Listen(address, conn.settings.Token)
	if err != nil {
		return fmt.Errorf("metrics listener: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle(metricsPattern, gateway.Guarded(metrics.Handler(nil), conn.settings.Token, p.Journal.Logger()))
	p.Journal.Logger().Info("serving metrics", "metrics", "http://"+listener.Addr().String()+"/metrics")
	conn.cleanups = append(conn.cleanups, host.Serve(&http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}, listener))
	return nil
}
