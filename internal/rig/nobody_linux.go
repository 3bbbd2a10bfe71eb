package rig

import (
	"errors"
	"net"
	"net/http"
	"os"
	"runtime"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"
)

const nobodyUID = 65534

// Nobody is a client whose sockets belong to the OS user nobody.
type Nobody struct{}

// AsNobody skips the test unless it runs as root.
func AsNobody(t testing.TB) Nobody {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can connect as another user")
	}
	return Nobody{}
}

// Dial implements nats.CustomDialer. A socket belongs to the file system user of the thread that creates it.
func (Nobody) Dial(network, address string) (net.Conn, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Setfsuid(nobodyUID); err != nil {
		return nil, err
	}
	conn, err := net.Dial(network, address)
	return conn, errors.Join(err, unix.Setfsuid(0))
}

// Connect reports whether a NATS server lets it in.
func (n Nobody) Connect(url, token string) error {
	nc, err := nats.Connect(url, nats.SetCustomDialer(n), nats.Token(token))
	nc.Close()
	return err
}

// Get returns the status of a request with an API key.
func (n Nobody) Get(t testing.TB, url, key string) int {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := (&http.Transport{Dial: n.Dial, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode
}
