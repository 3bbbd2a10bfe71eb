package host

import (
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/llmbus/llmbus/internal/embedded"
)

// ListenHTTP opens the gateway's port. It refuses an address beyond loopback that has no token.
func ListenHTTP(address, token string) (net.Listener, error) {
	if _, _, err := embedded.SplitListen(address, token); err != nil {
		return nil, fmt.Errorf("HTTP listener: %w", err)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("HTTP listener: %w: choose another address with --http", err)
	}
	return listener, nil
}

func serveUntilStopped(server *http.Server, listener net.Listener) (stop func()) {
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // whoever polls it sees a failure
	return func() {
		_ = server.Close()
		serving.Wait()
	}
}
