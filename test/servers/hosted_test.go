package servers

import (
	"fmt"
	"maps"
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
)

const mib = 1 << 20

// hosted returns a connection to an account that requires sizes, on a server with 1 GiB.
func hosted(t *testing.T, tier string, limit, streamLimit int64) *nats.Conn {
	t.Helper()
	ns, _ := startServer(t, `jetstream {store_dir: STORE, max_file_store: 1GB}
		accounts {TENANT {users: [{user: tenant, password: tenant}]}}`)
	account, err := ns.LookupAccount("TENANT")
	check(t, err)
	limits := server.JetStreamAccountLimits{
		MaxStore: limit, StoreMaxStreamBytes: streamLimit, MaxBytesRequired: true,
		MaxStreams: 10, MaxConsumers: 10, MaxAckPending: 1000,
	}
	check(t, account.EnableJetStream(map[string]server.JetStreamAccountLimits{tier: limits}, nil))
	return dial(t, ns, "tenant")
}

func sizes(t *testing.T, nc *nats.Conn) map[string]int64 {
	t.Helper()
	js, err := jetstream.New(nc)
	check(t, err)
	found, streams := map[string]int64{}, js.ListStreams(t.Context())
	for info := range streams.Info() {
		found[info.Config.Name] = info.Config.MaxBytes
	}
	check(t, streams.Err())
	return found
}

func TestAnAccountThatRequiresSizesNeedsNoSetting(t *testing.T) {
	for _, c := range []struct {
		name, tier                   string
		limit, streamLimit, maxBytes int64
	}{
		{"a limit", "", 256 * mib, 0, 0},
		{"no limit, on a small server", "", -1, 0, 0},
		{"a tier", "R1", 256 * mib, 0, 0},
		{"a maximum for one stream", "R1", 512 * mib, 16 * mib, 0},
		{"storage.maxBytes", "", 256 * mib, 0, 150 * mib},
		{"storage.maxBytes at the maximum for one stream", "", 256 * mib, 32 * mib, 32 * mib},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			nc := hosted(t, c.tier, c.limit, c.streamLimit)
			useEverything(t, start(t, nc, llmbus.Config{Storage: llmbus.Storage{MaxBytes: c.maxBytes}}))
			before := sizes(t, nc)
			if len(before) != 7 || before["llmbus_log"] < c.maxBytes {
				t.Errorf("sizes = %v, want seven streams, and a log of at least %d", before, c.maxBytes)
			}
			if done, err := topology.Provisioned(rig.Context(t), nc, "", topology.Storage{}); !done || err != nil {
				t.Errorf("provisioned = %t, %v", done, err)
			}
			check(t, topology.Provision(rig.Context(t), nc, "", topology.Storage{}))
			if after := sizes(t, nc); !maps.Equal(after, before) {
				t.Errorf("a second provision changed the sizes from %v to %v", before, after)
			}
		})
	}
}

func TestARequiredSizeIsAQuota(t *testing.T) {
	client := start(t, hosted(t, "", 256*mib, 4*mib), llmbus.Config{})
	_, err := session(t, client, "s").Ask(rig.Context(t), bus.Prompt(strings.Repeat("x", 4*mib)))
	if err == nil || bus.FailureOf(err).Code != llm.CodeStorageFull || !strings.Contains(err.Error(), "OBJ_llmbus_objects") {
		t.Errorf("a prompt as large as the object store: %v, want STORAGE_FULL that names it", err)
	}
	ask(t, client, "s", 10)
}

func TestAnAccountWithStorageOnlyInTierR3GetsThreeReplicas(t *testing.T) {
	t.Parallel()
	var nodes []*server.Server
	// A clustered server needs some route to start, so the first gets one to a socket that is no server.
	nobody, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer nobody.Close()
	seed := nobody.Addr().(*net.TCPAddr).Port
	for i := range 3 {
		ns, _ := startServer(t, fmt.Sprintf(`server_name: n%d
			jetstream {store_dir: STORE}
			cluster {name: c, listen: "127.0.0.1:-1", routes: ["nats://127.0.0.1:%d"]}
			accounts {TENANT {users: [{user: tenant, password: tenant}]}}`, i, seed))
		account, err := ns.LookupAccount("TENANT")
		check(t, err)
		limits := server.JetStreamAccountLimits{MaxStore: 256 * mib, MaxBytesRequired: true, MaxStreams: -1, MaxConsumers: -1}
		check(t, account.EnableJetStream(map[string]server.JetStreamAccountLimits{"R1": {MaxConsumers: -1}, "R3": limits}, nil))
		nodes, seed = append(nodes, ns), ns.ClusterAddr().Port
	}
	client, ctx := start(t, dial(t, nodes[0], "tenant"), llmbus.Config{}), rig.Context(t)
	ask(t, client, "s", 1500<<10)
	_, err = client.Replay(ctx, "s", bus.ReplayOptions{})
	check(t, err)
	report, err := session(t, client, "s").Delete(ctx)
	if err != nil || len(report.MayRemain) != 1 || !strings.Contains(report.MayRemain[0], "Raft log") {
		t.Errorf("delete = %+v, %v, want it to name the replicas' Raft logs", report, err)
	}
}
