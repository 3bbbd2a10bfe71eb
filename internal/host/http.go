package host

import (
	"net"
	"net/http"
	"sync"
)

// Serve runs an HTTP server until stop is called.
func Serve(server *http.Server, listener net.Listener) (stop func()) {
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // whoever polls it sees a failure
	return func() {
		_ = server.Close()
		serving.Wait()
	}
}
