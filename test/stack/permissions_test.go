package stack

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/access"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/retrier"
)

var names = topology.Names{Namespace: events.DefaultNamespace}

func TestTheDeployedAndDocumentedPermissionsAreTheRoles(t *testing.T) {
	if projectFile("deploy/nats/permissions.conf") != must(access.ServerConfig(names, "", "all")) {
		t.Error("out of date: run `go run ./cmd/llmbus provision --permissions all > deploy/nats/permissions.conf`")
	}
	if table := permissionTables(); !strings.Contains(projectFile("docs/permissions.md"), table) {
		t.Errorf("docs/permissions.md should have:\n%s", table)
	}
}

func permissionTables() string {
	roles, grants := "| role | grants |\n|---|---|\n", "| grant | publish | subscribe |\n|---|---|---|\n"
	cell := func(subjects []string) string {
		var quoted []string
		for _, subject := range subjects {
			quoted = append(quoted, "`"+subject+"`")
		}
		return strings.Join(quoted, "<br>")
	}
	for _, role := range access.Roles(names) {
		var held []string
		for _, g := range role.Grants {
			publish := cell(g.Publish)
			if len(g.Deny) > 0 {
				publish += "<br>but none of these for the consumers that `provision` makes"
			}
			if row := fmt.Sprintf("| %s | %s | %s |\n", g.Name, publish, cell(g.Subscribe)); !strings.Contains(grants, row) {
				grants += row
			}
			held = append(held, g.Name)
		}
		roles += fmt.Sprintf("| `%s` | %s |\n", role.Name, strings.Join(held, ", "))
	}
	return roles + "\n" + grants
}

// guarded is a server on compose's own configuration, which enforces the roles.
type guarded struct {
	t      *testing.T
	server *server.Server
	users  []*server.User
}

func newGuarded(t *testing.T, newAckSubjects bool) *guarded {
	opts := nodeOptions(t, loadCompose(t, nil).Services[nodes[0]], "server.conf")
	opts.Host, opts.Port, opts.HTTPPort, opts.StoreDir, opts.NoSigs, opts.AuthTimeout = "127.0.0.1", server.RANDOM_PORT, 0, t.TempDir(), true, 60
	opts.FeatureFlags = map[string]bool{server.FeatureFlagJsAckFormatV2: newAckSubjects}
	g := &guarded{t, must(server.NewServer(opts)), opts.Users}
	g.server.Start()
	t.Cleanup(func() {
		g.server.Shutdown()
		g.server.WaitForShutdown()
	})
	if !g.server.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	check(t, topology.Provision(rig.Context(t), g.dial("admin"), "", topology.Storage{}))
	return g
}

func (g *guarded) dial(user string) *nats.Conn {
	account := g.users[slices.IndexFunc(g.users, func(u *server.User) bool { return u.Username == user })]
	nc, err := natsconn.Dial(g.server.ClientURL(), nats.UserInfo(user, account.Password), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	check(g.t, err)
	g.t.Cleanup(nc.Close)
	return nc
}

// as returns a journal of a user who must never be refused anything.
func (g *guarded) as(user string) *journal.Journal {
	nc := g.dial(user)
	g.t.Cleanup(func() {
		if err := errors.Join(nc.Flush(), nc.LastError()); err != nil {
			g.t.Errorf("%s: %v", user, err)
		}
	})
	j, err := journal.Open(rig.Context(g.t), nc, journal.Options{Logger: slog.New(slog.NewTextHandler(g.t.Output(), nil))})
	check(g.t, err)
	g.t.Cleanup(j.Close)
	return j
}

func (g *guarded) run(p host.Pipeline, service string) (stop func()) {
	p.Journal = g.as(service)
	group, err := p.Start(rig.Context(g.t), service)
	check(g.t, err)
	stop = sync.OnceFunc(func() { check(g.t, group.Stop()) })
	g.t.Cleanup(stop)
	return stop
}

func TestEachRoleIsRefusedTheRest(t *testing.T) {
	g := newGuarded(t, false)
	// Only the roles listed may publish on each subject.
	for subject, allowed := range map[string]string{
		"llmbus.s.outcome": "assembler retrier",
		"llmbus.s.retry":   "caller assembler retrier",
		"llmbus.s.chunk":   "caller retrier",
		"llmbus.s.input":   "agent worker gateway",
		"llmbus.s.run":     "agent worker approver retrier gateway",
		"llmbus-stop.s":    "agent worker caller retrier recorder gateway",

		"llmbus.s.approval":      "approver gateway",
		"llmbus-api.approve":     "approver",
		"llmbus-api.deny":        "approver",
		"llmbus-api.tool.refund": "worker",

		"llmbus-live.s":                                         "",
		"staging.s.input":                                       "",
		"llmbus-ctl.archive.any.erase":                          "",
		"$JS.API.STREAM.PURGE.llmbus_log":                       "",
		"$JS.API.STREAM.UPDATE.llmbus_log":                      "",
		"$JS.API.STREAM.DELETE.llmbus_log":                      "",
		"$JS.API.STREAM.MSG.DELETE.llmbus_log":                  "",
		"$JS.API.CONSUMER.DELETE.llmbus_log.llmbus_caller":      "",
		"$JS.API.CONSUMER.DELETE.llmbus_log.llmbus_agent-desk":  "observer recorder replayer",
		"$JS.API.CONSUMER.MSG.NEXT.llmbus_log.llmbus_assembler": "assembler",
	} {
		for _, role := range access.Roles(names) {
			nc := g.dial(role.Name)
			check(t, errors.Join(nc.Publish(subject, []byte("{}")), nc.Flush()))
			refused := errors.Is(nc.LastError(), nats.ErrPermissionViolation)
			if refused == slices.Contains(strings.Fields(allowed), role.Name) {
				t.Errorf("%s on %s: refused = %t", role.Name, subject, refused)
			}
			nc.Close()
		}
	}
}

func TestAnAgentCannotEndACall(t *testing.T) {
	g, ctx := newGuarded(t, false), rig.Context(t)
	agent, err := journal.Open(ctx, g.dial("agent"), journal.Options{})
	check(t, err)
	defer agent.Close()
	req := bus.Prompt("hello")
	req.Queue = true
	session := must(bus.On(agent).Session("s", nil))
	must(session.Send(ctx, req))

	_, err = agent.Update(ctx, "s", func(s *events.State) ([]events.Event, error) {
		return journal.Data(retrier.Stop(s, *llm.Failf(llm.CodeAborted, "by the agent's own hand"))...), nil
	})
	if !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), "llmbus.s.outcome") {
		t.Errorf("error = %v, want the server's refusal", err)
	}
	if _, err := session.Current(ctx); err != nil {
		t.Errorf("the call should still be under way: %v", err)
	}

	// That refusal is still the connection's last error, and must not cut short the wait for an election.
	electing := time.Now().Add(5 * time.Second)
	check(t, agent.Conn().Retry(ctx, func() error {
		if time.Until(electing) > 0 {
			return nats.ErrTimeout
		}
		return nil
	}))
}
