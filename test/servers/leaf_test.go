package servers

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/access"
	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/retention"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
)

// hubAndLeaf starts a hub with JetStream in the domain "hub", and a leaf with the domain "edge".
// Both have an admin and a user for each role. The test fails if their link is ever dropped.
func hubAndLeaf(t *testing.T, maxPayload string) (hub, leaf *server.Server) {
	t.Helper()
	names := topology.NamesOf("")
	common, err := access.ServerConfig(names, "hub", "all")
	check(t, err)
	common += "max_payload: " + maxPayload + "\naccounts {APP {jetstream: enabled, users: [{user: admin, password: admin}\n"
	for _, role := range access.Roles(names) {
		common += fmt.Sprintf("{user: %s, password: %[1]s, permissions: $%s_PERMISSIONS}\n", role.Name, strings.ToUpper(role.Name))
	}
	common += "]}}\n"
	hub, options := startServer(t, common+`jetstream {store_dir: STORE, domain: hub}
		leafnodes {listen: "127.0.0.1:-1"}`)
	leaf, _ = startServer(t, common+fmt.Sprintf(`jetstream {store_dir: STORE, domain: edge}
		leafnodes {remotes: [{url: "nats://admin:admin@127.0.0.1:%d", account: APP}]}`, options.LeafNode.Port))
	nc, ctx := dial(t, leaf, "admin"), rig.Context(t)
	for {
		if _, err := nc.RequestWithContext(ctx, "$JS.hub.API.INFO", nil); err == nil {
			break
		}
		check(t, backoff.Sleep(ctx, 10*time.Millisecond))
	}
	link := func() (id uint64) {
		links, err := leaf.Leafz(nil)
		check(t, err)
		if len(links.Leafs) == 1 {
			id = links.Leafs[0].ID
		}
		return id
	}
	first := link()
	t.Cleanup(func() {
		if last := link(); last != first || last == 0 {
			t.Error("the leaf link was dropped")
		}
	})
	return hub, leaf
}

func connect(t *testing.T, nc *nats.Conn) *bus.Client {
	t.Helper()
	client, err := bus.New(rig.Context(t), nc, bus.Options{Domain: "hub"})
	check(t, err)
	t.Cleanup(client.Close)
	return client
}

func open(t *testing.T, nc *nats.Conn) *journal.Journal {
	t.Helper()
	j, err := journal.Open(rig.Context(t), nc, journal.Options{Domain: "hub"})
	check(t, err)
	t.Cleanup(j.Close)
	return j
}

func TestEveryRoleWorksThroughALeafNode(t *testing.T) {
	t.Parallel()
	hub, leaf := hubAndLeaf(t, "1MB")
	ctx := rig.Context(t)
	check(t, topology.Provision(ctx, dial(t, leaf, "admin"), "", topology.Storage{Domain: "hub"}))
	for _, service := range []string{"recorder", "retrier", "assembler", "caller"} {
		start(t, dial(t, leaf, service), llmbus.Config{Domain: "hub", Services: []string{service}})
	}
	inline := open(t, dial(t, leaf, "admin")).InlineLimit()
	for i, size := range []int{inline - 200, 900_000} {
		id := fmt.Sprint("s", i)
		ask(t, connect(t, dial(t, leaf, "agent")), id, size)
		// Another process has to read the prompt back. On the hub, the same permissions apply.
		ask(t, connect(t, dial(t, leaf, "agent")), id, 10)
		ask(t, connect(t, dial(t, hub, "agent")), id, 10)
		var export bytes.Buffer
		check(t, session(t, connect(t, dial(t, hub, "observer")), id).Export(ctx, &export))
		if export.Len() < size {
			t.Errorf("the export of a prompt of %d bytes has %d", size, export.Len())
		}
	}
	admin := connect(t, dial(t, leaf, "admin"))
	useEverything(t, admin)
	if found := sizes(t, dial(t, leaf, "admin")); len(found) != 0 {
		t.Errorf("the leaf's own JetStream has %v", found)
	}
	_, err := admin.Replay(ctx, "small", bus.ReplayOptions{TargetDomain: "edge"})
	if found := sizes(t, dial(t, leaf, "admin")); err != nil || len(found) != 1 {
		t.Errorf("after a replay to its domain (%v), the leaf has %v", err, found)
	}
}

// Format 1 kept up to 1,020 KiB in a message, which as base64 is above max_payload.
func TestALargeMessageOfFormat1IsReadThroughALeafNode(t *testing.T) {
	t.Parallel()
	hub, leaf := hubAndLeaf(t, "1MB")
	ctx, text := rig.Context(t), strings.Repeat("x", 1020<<10-2)
	check(t, topology.Provision(ctx, dial(t, hub, "admin"), "", topology.Storage{Domain: "hub"}))
	writer := session(t, connect(t, dial(t, hub, "agent")), "s")
	check(t, errors.Join(writer.Record(ctx, "note", 1), writer.Record(ctx, "note", "stand-in")))
	j := open(t, dial(t, hub, "admin"))
	note, err := j.Last(ctx, "s", 0)
	check(t, err)
	check(t, j.Stream().DeleteMsg(ctx, note.Position))
	_, err = j.Conn().JS.PublishMsg(ctx, &nats.Msg{Subject: note.Subject, Header: note.Header, Data: bytes.Replace(note.Body, []byte("stand-in"), []byte(text), 1)})
	check(t, err)
	if j.Remote() {
		t.Error("a journal on the hub takes its stream to be remote")
	}

	start(t, dial(t, leaf, "admin"), llmbus.Config{Domain: "hub", Services: []string{"retrier", "assembler", "caller"}})
	for _, place := range []string{"the last message", "an earlier one"} {
		client := connect(t, dial(t, leaf, "agent"))
		var export bytes.Buffer
		if err := session(t, client, "s").Export(ctx, &export); err != nil || !strings.Contains(export.String(), text) {
			t.Fatalf("as %s: the export has %d bytes (%v)", place, export.Len(), err)
		}
		ask(t, client, "s", 10)
	}
	if report, err := session(t, connect(t, dial(t, leaf, "admin")), "s").Delete(ctx); err != nil || !report.Overwritten {
		t.Errorf("delete = %+v, %v", report, err)
	}
}

func TestListingsAboveMaxPayloadCrossALeafLink(t *testing.T) {
	t.Parallel()
	const sessions = 300
	hub, leaf := hubAndLeaf(t, "32KB")
	ctx := rig.Context(t)
	onHub := start(t, dial(t, hub, "admin"), llmbus.Config{Domain: "hub", Services: []string{"recorder"}})
	var writing errgroup.Group
	for i := range sessions {
		s := session(t, onHub, fmt.Sprintf("%0120d", i))
		writing.Go(func() error { return s.Record(ctx, "note", i) })
	}
	check(t, writing.Wait())
	j, listed := open(t, dial(t, leaf, "admin")), 0
	for _, err := range bus.On(j).Sessions(ctx, bus.SessionFilter{}) {
		check(t, err)
		listed++
	}
	report, err := retention.Prune(ctx, j, 0, func(int, int) {})
	if err != nil || listed != sessions || report.Purged != sessions {
		t.Errorf("listed %d and prune = %+v (%v), want %d sessions", listed, report, err, sessions)
	}
}

func TestAWrongDomainIsNamed(t *testing.T) {
	t.Parallel()
	_, leaf := hubAndLeaf(t, "1MB")
	for domain, want := range map[string]string{"elsewhere": "no JetStream answers in domain elsewhere", "a.b": "bad JetStream domain"} {
		if _, err := bus.New(rig.Context(t), dial(t, leaf, "admin"), bus.Options{Domain: domain}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("domain %q: %v, want %q", domain, err, want)
		}
	}
}
