package guard_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/llmbus/llmbus/internal/guard"
	"github.com/llmbus/llmbus/internal/rig"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T, address string) net.Listener {
	listener, err := guard.Listen(address, "")
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT) {
		t.Skipf("this machine has no %s", address)
	}
	t.Cleanup(func() { listener.Close() })
	return must(listener, err)
}

// admit accepts the next client, and puts it to the guard of a port with no token.
func admit(listener net.Listener) error {
	conn := must(listener.Accept())
	defer conn.Close()
	return guard.Admit("", conn.LocalAddr(), conn.RemoteAddr(), "any key")
}

func TestAPortAdmitsItsOwnUserAlone(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "127.0.0.2:0", "[::1]:0"} {
		t.Run(address, func(t *testing.T) {
			listener := listen(t, address)
			defer must(net.Dial("tcp", listener.Addr().String())).Close()
			if err := admit(listener); err != nil {
				t.Errorf("the owner: %v", err)
			}
			defer must(rig.AsNobody(t).Dial("tcp", listener.Addr().String())).Close()
			if err := admit(listener); !errors.Is(err, guard.ErrOtherUser) {
				t.Errorf("nobody: %v", err)
			}
		})
	}
}

// Java connects to 127.0.0.1 in this way.
func TestAnIPv6SocketWithAMappedAddressIsAdmitted(t *testing.T) {
	listener := listen(t, "127.0.0.1:0")
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Skip(err)
	}
	defer unix.Close(fd)
	must(0, unix.Connect(fd, &unix.SockaddrInet6{Addr: netip.MustParseAddr("::ffff:127.0.0.1").As16(), Port: listener.Addr().(*net.TCPAddr).Port}))
	if err := admit(listener); err != nil {
		t.Error(err)
	}
}

func TestOnlyAnEstablishedSocketNamesItsUser(t *testing.T) {
	listener := listen(t, "127.0.0.1:0")
	client := must(net.Dial("tcp", listener.Addr().String()))
	must(client.Write([]byte("PUB")))
	client.Close()
	if err := admit(listener); !errors.Is(err, guard.ErrOtherUser) {
		t.Errorf("a client that has written and closed: %v", err)
	}
	if err := guard.Admit("", listener.Addr(), listen(t, "127.0.0.1:0").Addr()); !errors.Is(err, guard.ErrOtherUser) {
		t.Errorf("a client whose port now has the owner's listener: %v", err)
	}
}

func TestATokenIsGeneratedOnceAndOnlyWhereItIsNeeded(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", dir)
	t.Setenv("LLMBUS_AUTH", "")
	if token := must(guard.Token("")); token != "" {
		t.Errorf("token %q, though peers can be named", token)
	}
	t.Setenv("LLMBUS_AUTH", "token")
	if token := must(guard.Token("mine")); token != "mine" || len(must(os.ReadDir(dir))) > 0 {
		t.Errorf("token %q, or a file, though one is configured", token)
	}
	var racing sync.WaitGroup
	for range 8 {
		racing.Go(func() {
			if token := must(guard.Token("")); len(token) < 26 || token != must(guard.ReadToken()) {
				t.Errorf("token %q is short, or not the stored one", token)
			}
		})
	}
	racing.Wait()
	path := filepath.Join(dir, "llmbus", "token")
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("mode %v", mode)
	}
	must(0, os.WriteFile(path, []byte("\r\n"), 0o600))
	if _, err := guard.Token(""); err == nil {
		t.Error("an empty file leaves the ports with no token")
	}
}
