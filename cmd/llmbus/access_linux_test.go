package main

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

// serveAllPorts returns the NATS URL, and an HTTP URL for each kind of data that serve gives out.
func (d workspace) serveAllPorts() (natsURL string, httpURLs []string) {
	server, natsURL := d.serve("--metrics", "127.0.0.1:0")
	gateway := server.await(&server.stderr, `ready http=(\S+)`)[1]
	return natsURL, []string{gateway + "/v1/models", gateway + "/timeline/sessions", gateway + "/metrics", server.await(&server.stderr, `metrics=(\S+)`)[1]}
}

func TestAnotherUserIsRefusedOnEveryPort(t *testing.T) {
	t.Parallel()
	nobody := rig.AsNobody(t)
	natsURL, httpURLs := newWorkspace(t).serveAllPorts()
	if err := nobody.Connect(natsURL, "a guess"); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("NATS: %v", err)
	}
	for _, url := range httpURLs {
		if status := nobody.Get(t, url, "none"); status != http.StatusForbidden {
			t.Errorf("%s: status %d", url, status)
		}
	}
}

func TestAnotherUserIsRefusedByATemporaryServer(t *testing.T) {
	t.Parallel()
	nobody, d := rig.AsNobody(t), newWorkspace(t, mock.Stall)
	d.spawn("call", "hi")
	if _, err := d.provider.WaitArrived(rig.Context(t), 1); err != nil {
		t.Fatal(err)
	}
	dir, owner, err := embedded.Lock(rig.Context(t), d.data)
	if err != nil {
		t.Fatal(err)
	}
	dir.Release()
	if err := nobody.Connect(owner.URL, ""); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("NATS: %v", err)
	}
}

func TestATokenAdmitsWhoeverHasIt(t *testing.T) {
	for variable, value := range map[string]string{tokenVariable: "s3cret", "LLMBUS_AUTH": "token"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv("XDG_CONFIG_HOME", t.TempDir())
			t.Setenv(variable, value)
			d := newWorkspace(t, mock.Success)
			natsURL, httpURLs := d.serveAllPorts()
			token := strings.TrimSpace(spawn(t, "", "token").exits(0).stdout.String())
			d.spawn("call", "hi").exits(0)

			nobody := rig.AsNobody(t)
			if with, without := nobody.Connect(natsURL, token), nobody.Connect(natsURL, ""); with != nil || !errors.Is(without, nats.ErrAuthorization) {
				t.Errorf("NATS: %v with the token, %v without", with, without)
			}
			for _, url := range httpURLs {
				if with, without := nobody.Get(t, url, token), nobody.Get(t, url, "none"); with != http.StatusOK || without != http.StatusUnauthorized {
					t.Errorf("%s: status %d with the token, %d without", url, with, without)
				}
			}
		})
	}
}

func TestTheCommandsAndTheGoClientFindAGeneratedToken(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("LLMBUS_AUTH", "token")
	d := newWorkspace(t, mock.Success)
	_, url := d.serve()
	if _, err := nats.Connect(url); !errors.Is(err, nats.ErrAuthorization) {
		t.Fatalf("with no token: %v", err)
	}
	d.spawn("call", "--nats", strings.TrimPrefix(url, "nats://"), "hi").exits(0)
	client, err := bus.Connect(rig.Context(t), url, bus.Options{})
	if err != nil {
		t.Fatal(err)
	}
	client.Close()
}

func TestServeOutlivesSIGHUP(t *testing.T) {
	t.Parallel()
	d := newWorkspace(t, mock.Success)
	server, url := d.serve()
	if err := syscall.Kill(os.Getpid(), syscall.SIGHUP); err != nil { // serve runs in this process
		t.Fatal(err)
	}
	d.spawn("call", "--nats", url, "hi").exits(0)
	server.interrupt()
	server.exits(0)
}
