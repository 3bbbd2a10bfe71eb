package gateway

import (
	"log/slog"
	"net/http"
)

// Guarded puts a handler that is served elsewhere behind the gateway's checks of token, host and origin.
func Guarded(next http.Handler, token string, logger *slog.Logger) http.Handler {
	g := &gateway{Config: Config{Token: token, SlowClient: DefaultSlowClient}, logger: logger}
	return g.guard(next.ServeHTTP, false)
}
