// Package telemetry turns the events that a process appends into Prometheus
// metrics and OpenTelemetry spans. Each event has one writer, so nothing is
// counted twice, however the services are spread over processes.
package telemetry

import (
	"net/http"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// maxLabelValues bounds the routes, and the codes, that get series of their own.
	maxLabelValues = 100
	maxLabelBytes  = 128

	// No route's name has parentheses.
	noRoute   = "(none)"
	overflow  = "(other)"
	succeeded = "OK"
)

// Metrics counts what one process appends.
type Metrics struct {
	registry *prometheus.Registry
	routes   labelValues
	codes    labelValues

	calls, attempts, retries, tokens *prometheus.CounterVec
	cost, costUnknown                *prometheus.CounterVec
	firstChunk, duration             *prometheus.HistogramVec
}

// NewMetrics returns metrics with nothing counted. Give Observe to journal.Journal.OnAppend.
func NewMetrics() *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(m.registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		buckets := []float64{.01, .025, .05, .1, .25, .5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900}
		return promauto.With(m.registry).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"route"})
	}
	m.calls = counter("llmbus_calls_total", "Calls that have ended, by their last route and failure code, or OK.", "route", "code")
	m.attempts = counter("llmbus_attempts_total", "Attempts that have ended, by route and failure code, or OK.", "route", "code")
	m.retries = counter("llmbus_retries_total", "Retries and switches of route, by the route and code of the failure.", "route", "code", "reason")
	m.tokens = counter("llmbus_tokens_total", "Tokens that providers reported, in disjoint types, by how their attempt ended.", "route", "type", "attempt")
	m.cost = counter("llmbus_cost_usd_total", "US dollars that attempts are known to have cost, by how they ended.", "route", "attempt")
	m.costUnknown = counter("llmbus_cost_unknown_attempts_total", "Attempts whose cost is unknown, wholly or in part.", "route", "attempt")
	m.firstChunk = histogram("llmbus_time_to_first_chunk_seconds", "From an attempt's start to its first content.")
	m.duration = histogram("llmbus_call_duration_seconds", "From a call's request to its outcome, with every attempt and wait.")
	return m
}

// Handler serves the metrics. With a journal, it also reads each service's backlog from it at every scrape.
func (m *Metrics) Handler(backlogOf *journal.Journal) http.Handler {
	sources := prometheus.Gatherers{m.registry}
	if backlogOf != nil {
		shared := prometheus.NewRegistry()
		shared.MustRegister(backlog{backlogOf})
		sources = append(sources, shared)
	}
	return promhttp.HandlerFor(sources, promhttp.HandlerOpts{})
}

// Observe is a journal.Appended.
func (m *Metrics) Observe(e events.Event, call *events.Call) {
	switch d := e.Data.(type) {
	case *events.Message:
		route := m.routes.admit(d.Route)
		m.attempt(&d.AttemptEnd, route, succeeded, "succeeded")
		m.call(e, call, route, succeeded)
	case *events.RequestError:
		m.attempt(&d.AttemptEnd, m.route(d.Route, d.Failure), m.codes.admit(string(d.Failure.Code)), "failed")
	case *events.Retry:
		m.retries.WithLabelValues(m.route(d.Provider, d.Failure), m.codes.admit(string(d.Failure.Code)), string(d.Reason)).Inc()
	case *events.Failed:
		route := noRoute // with no attempt, no caller has vouched for the name
		if n := len(d.Failures); n > 0 {
			route = m.route(d.Route, d.Failures[n-1].Failure)
		}
		m.call(e, call, route, m.codes.admit(string(d.Failure.Code)))
	}
}

// route keeps out the names that only a client has given.
func (m *Metrics) route(name string, f llm.Failure) string {
	if f.Code == llm.CodeNoRoute {
		return noRoute
	}
	return m.routes.admit(name)
}

func (m *Metrics) call(outcome events.Event, call *events.Call, route, code string) {
	m.calls.WithLabelValues(route, code).Inc()
	m.duration.WithLabelValues(route).Observe(seconds(call.Timing.RequestedAt, outcome.Time.UnixMilli()))
}

func (m *Metrics) attempt(end *events.AttemptEnd, route, code, result string) {
	m.attempts.WithLabelValues(route, code).Inc()
	if t := end.Timing; t.FirstChunkAt != 0 {
		m.firstChunk.WithLabelValues(route).Observe(seconds(t.StartedAt, t.FirstChunkAt))
	}
	spent := end.Spent()
	if !spent.USD.IsZero() {
		m.cost.WithLabelValues(route, result).Add(max(spent.USD.Float64(), 0))
	}
	if spent.Unknown > 0 {
		m.costUnknown.WithLabelValues(route, result).Inc()
	}
	if end.Usage == nil || end.Replayed {
		return
	}
	count := func(kind string, tokens int) {
		if tokens > 0 {
			m.tokens.WithLabelValues(route, kind, result).Add(float64(tokens))
		}
	}
	count("input", end.Usage.InputTokens)
	count("cache_read", end.Usage.CacheReadTokens)
	count("cache_write", end.Usage.CacheWriteTokens)
	count("output", end.Usage.OutputTokens)
}

// seconds is never negative, though the two times may be from different clocks.
func seconds(fromMs, toMs int64) float64 { return float64(max(toMs-fromMs, 0)) / 1000 }

// labelValues lets the first values that it sees through, and no more.
type labelValues struct {
	mu    sync.Mutex
	known map[string]string
}

func (l *labelValues) admit(value string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if kept, ok := l.known[value]; ok {
		return kept
	}
	// The Prometheus client panics on a value that is not UTF-8.
	if len(l.known) == maxLabelValues || len(value) > maxLabelBytes || !utf8.ValidString(value) {
		return overflow
	}
	if l.known == nil {
		l.known = map[string]string{}
	}
	// A decoded string may be part of a whole message, which a series must not keep alive.
	value = strings.Clone(value)
	l.known[value] = value
	return value
}
