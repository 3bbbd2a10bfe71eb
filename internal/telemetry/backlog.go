package telemetry

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
)

// backlogTimeout is well within Prometheus's default scrape timeout of 10 s.
const backlogTimeout = 3 * time.Second

var (
	backlogMessages = prometheus.NewDesc("llmbus_backlog_messages",
		"Messages that a service has yet to be given (waiting), or has been given and not finished with (in_progress).", []string{"service", "consumer", "state"}, nil)
	backlogUp = prometheus.NewDesc("llmbus_backlog_up", "1 if NATS told this scrape the backlogs, else 0.", nil, nil)
)

// backlog asks the server, so it covers services in any process, and those that are not running.
type backlog struct{ j *journal.Journal }

func (backlog) Describe(descs chan<- *prometheus.Desc) {
	descs <- backlogMessages
	descs <- backlogUp
}

func (b backlog) Collect(metrics chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), backlogTimeout)
	defer cancel()
	names, list := b.j.Names(), b.j.Stream().ListConsumers(ctx)
	for info := range list.Info() {
		provisioned := slices.ContainsFunc(names.Consumers(), func(c topology.Consumer) bool { return c.Name == info.Name })
		if !provisioned && !strings.HasPrefix(info.Name, names.Recorder("")) {
			continue
		}
		service, _, _ := strings.Cut(strings.TrimPrefix(info.Name, names.Of("")), "-")
		metrics <- prometheus.MustNewConstMetric(backlogMessages, prometheus.GaugeValue, float64(info.NumPending), service, info.Name, "waiting")
		metrics <- prometheus.MustNewConstMetric(backlogMessages, prometheus.GaugeValue, float64(info.NumAckPending), service, info.Name, "in_progress")
	}
	up := 1.0
	if err := list.Err(); err != nil {
		up = 0
		b.j.Logger().Warn("the backlogs could not be read for /metrics", "error", err)
	}
	metrics <- prometheus.MustNewConstMetric(backlogUp, prometheus.GaugeValue, up)
}
