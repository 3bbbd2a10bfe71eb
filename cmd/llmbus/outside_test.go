package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
)

// outsideServer starts a NATS server that llmbus did not set up.
func outsideServer(t *testing.T, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host, opts.Port, opts.StoreDir, opts.NoSigs = "127.0.0.1", server.RANDOM_PORT, t.TempDir(), true
	s, err := server.NewServer(opts)
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s
}

func outsideRun(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	code = run(rig.Context(t), append([]string{"llmbus"}, args...), strings.NewReader(""), &out, &errs)
	return code, out.String(), errs.String()
}

// outsideServe runs serve until the test ends, and returns what it logged up to "ready" or its exit.
func outsideServe(t *testing.T, args ...string) (log string, ready bool) {
	t.Helper()
	ctx, cancel := context.WithCancel(rig.Context(t))
	r, w := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		defer w.Close()
		run(ctx, append([]string{"llmbus", "serve", "--only", "retrier", "--data", t.TempDir()}, args...), strings.NewReader(""), io.Discard, w)
	})
	for lines := bufio.NewScanner(r); !ready && lines.Scan(); {
		log, ready = log+lines.Text()+"\n", strings.Contains(lines.Text(), "msg=ready")
	}
	running.Go(func() { _, _ = io.Copy(io.Discard, r) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return log, ready
}

func outsideFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// oldServer greets as NATS 2.10 does, which is all that llmbus looks at before it refuses.
func oldServer(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprint(conn, `INFO {"version":"2.10.24","proto":1,"headers":true,"jetstream":true,"max_payload":1048576}`+"\r\n")
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				if lines.Text() == "PING" {
					fmt.Fprint(conn, "PONG\r\n")
				}
			}
			conn.Close()
		}
	})
	return "nats://" + listener.Addr().String()
}

func TestOutsideServerErrorsNameTheirCause(t *testing.T) {
	t.Parallel()
	issuer := httptest.NewTLSServer(nil) // for its certificate, which is good for 127.0.0.1
	issuer.Close()
	ca := outsideFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}))
	withTLS := func(clients tls.ClientAuthType) string {
		config := &tls.Config{Certificates: issuer.TLS.Certificates, ClientAuth: clients, ClientCAs: x509.NewCertPool()}
		return outsideServer(t, &server.Options{JetStream: true, TLSConfig: config, TLSTimeout: 60}).ClientURL()
	}
	as := func(url, user string) string { return strings.Replace(url, "://", "://"+user+"@", 1) }
	account := server.NewAccount("plain")
	guarded := outsideServer(t, &server.Options{
		JetStream: true, AuthTimeout: 60, Accounts: []*server.Account{account},
		Users: []*server.User{{Username: "plain", Password: "SECRET", Account: account}},
	}).ClientURL()
	plain, secure := outsideServer(t, &server.Options{JetStream: true}).ClientURL(), withTLS(tls.NoClientCert)

	for name, c := range map[string]struct {
		args []string
		want string
	}{
		"too old":                   {[]string{oldServer(t)}, "version 2.10.24: llmbus needs 2.12 or later"},
		"no JetStream":              {[]string{outsideServer(t, &server.Options{}).ClientURL()}, "has no JetStream"},
		"account without JetStream": {[]string{as(guarded, "plain:SECRET")}, "has no JetStream for this account"},
		"no credentials":            {[]string{guarded}, "refused the credentials"},
		"wrong password":            {[]string{as(guarded, "plain:SECRET2")}, "refused the credentials"},
		"malformed URL":             {[]string{"nats://plain:SECRET@127.0.0.1:port"}, "bad URL"},
		"missing credentials file":  {[]string{guarded, "--nats-creds", filepath.Join(t.TempDir(), "gone.creds")}, "gone.creds"},
		"unknown authority":         {[]string{secure}, "--nats-ca"},
		"no client certificate":     {[]string{withTLS(tls.RequireAndVerifyClientCert), "--nats-ca", ca}, "--nats-cert"},
		"server without TLS":        {[]string{plain, "--nats-ca", ca}, "secure connection not available"},
		"replicas on one server":    {[]string{plain, "--config", outsideFile(t, []byte("storage: {replicas: 3}"))}, "storage.replicas is 3, but"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, command := range []string{"provision", "serve"} {
				code, _, stderr := outsideRun(t, append([]string{command, "--data", t.TempDir(), "--nats"}, c.args...)...)
				if code != 2 || !strings.Contains(stderr, c.want) || strings.Contains(stderr, "SECRET") {
					t.Errorf("%s: exit %d, %q; want 2 and %q, and no password", command, code, stderr, c.want)
				}
			}
		})
	}
	if code, _, stderr := outsideRun(t, "provision", "--nats", secure, "--nats-ca", ca); code != 0 {
		t.Errorf("with the right authority: exit %d, %s", code, stderr)
	}
}

func TestProvisionMakesWhatItPrints(t *testing.T) {
	t.Parallel()
	url := outsideServer(t, &server.Options{JetStream: true}).ClientURL()
	flags := []string{"provision", "--nats", url, "--namespace", "staging"}
	sized := append(flags[:len(flags):len(flags)], "--config", outsideFile(t, []byte("storage: {maxBytes: 64MiB}")))
	nc, err := nats.Connect(url)
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	js, _ := jetstream.New(nc)

	var plan topology.Plan
	_, printed, _ := outsideRun(t, append(sized, "--print")...)
	if err := json.Unmarshal([]byte(printed), &plan); err != nil || plan.Stream.MaxBytes <= 0 || len(plan.Consumers) == 0 {
		t.Fatalf("printed %s: %v", printed, err)
	}
	if _, err := js.Stream(t.Context(), plan.Stream.Name); err == nil {
		t.Fatal("--print made the stream")
	}
	// The second run names no size, and must keep the first one's.
	for _, args := range [][]string{sized, flags} {
		if code, _, stderr := outsideRun(t, args...); code != 0 {
			t.Fatalf("exit %d: %s", code, stderr)
		}
		stream, err := js.Stream(t.Context(), plan.Stream.Name)
		if err != nil {
			t.Fatal(err)
		}
		if info := stream.CachedInfo(); info.Config.MaxBytes != plan.Stream.MaxBytes || info.State.Consumers != len(plan.Consumers) {
			t.Errorf("the stream is %+v, want %s", info, printed)
		}
		if err := stream.DeleteConsumer(t.Context(), plan.Consumers[0].Durable); err != nil {
			t.Fatal(err)
		}
	}
}

func TestServeNeedsNoAdminRightsOnceProvisioned(t *testing.T) {
	t.Parallel()
	noAdmin := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.CREATE.>", "$JS.API.STREAM.UPDATE.>", "$JS.API.CONSUMER.CREATE.>"}}}
	url := outsideServer(t, &server.Options{JetStream: true, AuthTimeout: 60, Users: []*server.User{
		{Username: "admin", Password: "p"}, {Username: "service", Password: "p", Permissions: noAdmin},
	}}).ClientURL()
	admin, service := strings.Replace(url, "://", "://admin:p@", 1), strings.Replace(url, "://", "://service:p@", 1)

	if log, ready := outsideServe(t, "--nats", service); ready || !strings.Contains(log, "has not been set up") {
		t.Errorf("before provision, serve said %s", log)
	}
	if code, _, stderr := outsideRun(t, "provision", "--nats", service); code != 2 || !strings.Contains(stderr, "may not provision") {
		t.Errorf("provision without the rights: exit %d, %s", code, stderr)
	}
	if code, _, stderr := outsideRun(t, "provision", "--nats", admin); code != 0 {
		t.Fatalf("provision: exit %d, %s", code, stderr)
	}
	log, ready := outsideServe(t, "--nats", service)
	if !ready || strings.Contains(log, "Violation") || !strings.Contains(log, "sync_interval: always") || !strings.Contains(log, "one copy") {
		t.Errorf("serve should start with no refused request, and say what the storage promises: %s", log)
	}
	log, ready = outsideServe(t, "--nats", service, "--config", outsideFile(t, []byte("storage: {maxBytes: 64MiB}")))
	if !ready || !strings.Contains(log, "as an administrator") {
		t.Errorf("serve should start, and say that its settings were not applied: %s", log)
	}
}

func TestHealthFollowsTheConnection(t *testing.T) {
	t.Parallel()
	s := outsideServer(t, &server.Options{JetStream: true})
	log, ready := outsideServe(t, "--nats", s.ClientURL(), "--health", "127.0.0.1:0")
	if !ready {
		t.Fatal(log)
	}
	address := regexp.MustCompile(`"health check" address=(\S+)`).FindStringSubmatch(log)[1]
	if code, _, stderr := outsideRun(t, "health", "--health", address); code != 0 {
		t.Errorf("while connected: exit %d, %s", code, stderr)
	}
	s.Shutdown()
	if code, _, stderr := outsideRun(t, "health", "--health", address); code != 1 {
		t.Errorf("with the server gone: exit %d, %s", code, stderr)
	}
	if code, _, stderr := outsideRun(t, "health"); code != 2 {
		t.Errorf("with no address: exit %d, %s", code, stderr)
	}
}

func TestPrintedPermissionsAreANamespacesOwn(t *testing.T) {
	t.Parallel()
	if code, _, stderr := outsideRun(t, "provision", "--permissions", "agents"); code != 2 || !strings.Contains(stderr, "unknown role") {
		t.Errorf("exit %d, %s", code, stderr)
	}
	_, printed, _ := outsideRun(t, "provision", "--permissions", "Agent", "--namespace", "staging")
	users := "authorization {users: [{user: a, password: p, permissions: $AGENT_PERMISSIONS}]}"
	opts, err := server.ProcessConfigFile(outsideFile(t, []byte(printed+users)))
	if err != nil {
		t.Fatal(err)
	}
	if allowed := strings.Join(opts.Users[0].Permissions.Publish.Allow, " "); !strings.Contains(allowed, "staging.*.input") || strings.Contains(allowed, "llmbus") {
		t.Errorf("an agent may publish on %s", allowed)
	}
}
