// Package guard decides who may use a port that llmbus opens.
//
// A port with a token admits whoever has the token. A port without one listens
// on loopback, and admits the OS user who runs llmbus, and root. Where the system
// cannot name the user of a connection, [Token] supplies a generated token instead.
package guard

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
)

// Reasons to refuse a client.
var (
	ErrToken     = errors.New("send the gateway's LLMBUS_TOKEN as the API key: `llmbus token` prints it")
	ErrOtherUser = errors.New("this llmbus admits only the OS user who runs it: to share it, set LLMBUS_TOKEN")
)

// Admit checks a client that offers the given tokens, on a port whose token may be empty.
func Admit(token string, local, remote net.Addr, offered ...string) error {
	if token != "" {
		for _, given := range offered {
			if sameSecret(given, token) {
				return nil
			}
		}
		return ErrToken
	}
	server, isTCP := local.(*net.TCPAddr)
	// A Unix socket has its file's permissions. Without peer lookups, only a test's port has no token.
	if !isTCP || !canNamePeers() {
		return nil
	}
	client, _ := remote.(*net.TCPAddr) // nil matches no socket
	uid, err := peerUser(server.AddrPort(), client.AddrPort())
	// Root can read the data directory and the keys anyway.
	if err != nil || uid != os.Geteuid() && uid != 0 {
		return errors.Join(ErrOtherUser, err)
	}
	return nil
}

// sameSecret compares digests, so that its time tells nothing of the secret, not even its length.
func sameSecret(given, secret string) bool {
	a, b := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(strings.TrimSpace(secret)))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && given != ""
}

// canNamePeers tries a lookup on a connection to itself, since a Linux sandbox may forbid lookups.
var canNamePeers = sync.OnceValue(func() bool {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return false
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return false
	}
	defer conn.Close()
	uid, err := peerUser(conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort())
	return err == nil && uid == os.Geteuid()
})

// SplitAddress parses a host:port to listen on, and refuses one beyond loopback that has no token.
func SplitAddress(address, token string) (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, fmt.Errorf("want host:port: %w", err)
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("%q has no valid port", address)
	}
	if !IsLoopback(host) && token == "" {
		return "", 0, fmt.Errorf("%s is open to other machines, so it needs a token: set LLMBUS_TOKEN", address)
	}
	return host, int(number), nil
}

// IsLoopback reports whether a host, with no port, is this machine's loopback interface.
func IsLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// Listen opens a TCP port at an address that [SplitAddress] accepts.
func Listen(address, token string) (net.Listener, error) {
	if _, _, err := SplitAddress(address, token); err != nil {
		return nil, err
	}
	return net.Listen("tcp", address)
}
