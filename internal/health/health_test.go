package health_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/health"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
)

func await(t *testing.T, checks *health.Checks, status int, text string) {
	t.Helper()
	for ctx := rig.Context(t); ; {
		w := httptest.NewRecorder()
		checks.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/healthz", nil))
		if w.Code == status && strings.TrimSpace(w.Body.String()) == text {
			return
		}
		if backoff.Sleep(ctx, 10*time.Millisecond) != nil {
			t.Fatalf("/healthz = %d %q, want %d %q", w.Code, w.Body, status, text)
		}
	}
}

func TestHealthNamesTheProblemAndNoDetail(t *testing.T) {
	r := rig.New(t, topology.Storage{InMemory: true})
	j := r.Journal()
	checks := health.New(j)
	await(t, checks, http.StatusOK, "ok")

	remove := checks.Add("it is broken", func(context.Context) error { return errors.New("a private path") })
	await(t, checks, http.StatusServiceUnavailable, "it is broken")
	remove()
	await(t, checks, http.StatusOK, "ok")

	limit := func(maxBytes int64) {
		config := j.Stream().CachedInfo().Config
		config.MaxBytes = maxBytes
		_, err := j.Conn().JS.UpdateStream(t.Context(), config)
		r.Must(err)
	}
	write := func() error {
		return j.AppendBeside(t.Context(), &nats.Msg{Subject: j.Names().Stop("s"), Header: nats.Header{}, Data: make([]byte, 100)})
	}
	limit(10)
	if err := write(); !errors.Is(err, journal.ErrFull) {
		t.Fatalf("a write to a full stream: %v", err)
	}
	await(t, checks, http.StatusServiceUnavailable, "the NATS server refuses writes")
	limit(-1)
	r.Must(write())
	await(t, checks, http.StatusOK, "ok")

	r.Must(j.Conn().JS.DeleteStream(t.Context(), j.Names().Stream()))
	await(t, checks, http.StatusServiceUnavailable, "the stream does not answer")
	r.Server.Close()
	await(t, checks, http.StatusServiceUnavailable, "no connection to NATS")
}
