package host

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/telemetry"
	"github.com/llmbus/llmbus/services/gateway"
)

const (
	metricsPattern = "GET /metrics"
	scrapeTimeout  = 30 * time.Second
)

// Measure counts what this process appends from now on. The pipeline's gateway
// serves the counts, with every service's backlog. So does a listener at
// address, unless that is empty, with the counts alone and until stop is called.
func (l *Link) Measure(p *Pipeline, address string) (stop func(), err error) {
	metrics := telemetry.NewMetrics()
	l.Journal.OnAppend(metrics.Observe)
	p.Gateway.Mounts = append(p.Gateway.Mounts, gateway.Mount{Pattern: metricsPattern, Handler: metrics.Handler(l.Journal)})
	if address == "" {
		return func() {}, nil
	}
	if _, _, err := embedded.SplitListen(address, l.target.Token); err != nil {
		return nil, fmt.Errorf("metrics listener: %w", err)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("metrics listener: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle(metricsPattern, gateway.Guarded(metrics.Handler(nil), l.target.Token, l.target.Logger))
	l.target.Logger.Info("serving metrics", "metrics", "http://"+listener.Addr().String()+"/metrics")
	return serveUntilStopped(&http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout}, listener), nil
}
