package host

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/llmbus/llmbus/internal/health"
)

const healthTimeout = 3 * time.Second

// ServeHealth answers /healthz at address, unless that is empty, until stop is called.
func ServeHealth(checks *health.Checks, address string, logger *slog.Logger) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", checks)
	logger.Info("health check", "address", listener.Addr().String())
	return Serve(&http.Server{Handler: mux, ReadHeaderTimeout: healthTimeout}, listener), nil
}

// CheckHealth asks for /healthz at address, and returns nil if the answer is 200.
func CheckHealth(ctx context.Context, address string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/healthz", nil)
	if err != nil {
		return err
	}
	// This transport ignores HTTP_PROXY, which is meant for the providers.
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: healthTimeout}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(resp.Body, 200)) // the status says enough
		return fmt.Errorf("%s: %q", resp.Status, why)
	}
	return nil
}
