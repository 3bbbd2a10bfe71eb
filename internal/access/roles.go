// Package access lists the least NATS permissions of each user of a namespace.
// The server configuration under deploy and the table in the docs are made from it.
package access

import (
	"slices"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// Grant is what one activity takes.
type Grant struct {
	Name               string
	Publish, Subscribe []string
	Deny               []string // exceptions to Publish
}

// Role is a kind of NATS user.
type Role struct {
	Name   string
	Grants []Grant
}

const inboxes = "_INBOX.>"

// Roles returns the roles of a namespace.
func Roles(n topology.Names) []Role {
	log, objects := n.Stream(), "OBJ_"+n.Objects()
	write := func(kind events.Kind) Grant {
		return Grant{Name: "write " + string(kind), Publish: []string{n.Subject("*", kind)}}
	}
	var (
		read = Grant{
			Name: "read", Subscribe: []string{inboxes},
			Publish: append([]string{api("STREAM.INFO", log), api("STREAM.MSG.GET", log), api("DIRECT.GET", log), api("DIRECT.GET", objects, ">")}, watch(objects)...),
		}
		follow = Grant{Name: "follow", Subscribe: []string{n.Live("*")}}
		// The list of consumers names the archives. The gateway's metrics take the backlog from it too.
		files = Grant{Name: "read files", Publish: []string{n.Control("archive.*.list"), n.Control("archive.*.search"), n.Control("archive.*.sum"), n.Control("archive.*.read"), api("CONSUMER.LIST", log)}}
		// An append that loses its race erases its object.
		spill   = Grant{Name: "store large data", Publish: []string{"$O." + n.Objects() + ".>", api("STREAM.MSG.DELETE", objects)}}
		call    = Grant{Name: "call", Publish: []string{n.Subject("*", events.KindInput), n.Stop("*"), n.Control("ping.>"), n.Control("price")}}
		drive   = Grant{Name: "run agents", Publish: []string{n.Subject("*", events.KindRun), n.Control("runner.*")}, Subscribe: []string{n.Control("runner.*")}}
		scan    = ownConsumers(n)
		budgets = Grant{Name: "read budgets", Publish: append(readBooks(n), manage(n.Books(), "*")...)}
		ask     = Grant{Name: "use the NATS API", Publish: []string{endpoint(n, "call"), endpoint(n, "cancel"), endpoint(n, "routes"), endpoint(n, "run"), endpoint(n, "resolve"), endpoint(n, "usage")}}
		decide  = Grant{Name: "decide", Publish: []string{n.Subject("*", events.KindRun), endpoint(n, "approve"), endpoint(n, "deny")}}
	)
	return []Role{
		{"agent", []Grant{read, follow, files, budgets, spill, call, drive, ask}},
		{"worker", []Grant{read, follow, spill, call, drive, takeRuns(n), {Name: "call tools", Publish: []string{n.Tool("*")}}}},
		{"tool", []Grant{{Name: "serve tools", Publish: []string{inboxes}, Subscribe: []string{"$SRV.>", n.Tool("*")}}}},
		{"approver", []Grant{read, follow, files, spill, write(events.KindApproval), decide}},
		{"observer", []Grant{read, follow, files, budgets, scan, watchReplays(n)}},
		{"caller", []Grant{read, spill, write(events.KindChunk), write(events.KindRetry), caller(n)}},
		{"assembler", []Grant{read, spill, write(events.KindRetry), write(events.KindOutcome), worker(n, control.Assembler, n.Chunks())}},
		{"retrier", []Grant{
			read, spill, write(events.KindChunk), write(events.KindRetry), write(events.KindOutcome), worker(n, control.Retrier, n.Failures(), n.Stops()),
			{Name: "end runs", Publish: []string{n.Subject("*", events.KindRun), n.Stop("*")}},
		}},
		{"recorder", []Grant{read, scan, recorder(n)}},
		{"replayer", []Grant{read, files, scan, replayer(n)}},
		{"gateway", []Grant{read, follow, files, budgets, spill, call, drive, write(events.KindApproval), gateway(n, slices.Concat(ask.Publish, []string{endpoint(n, "approve"), endpoint(n, "deny")}))}},
	}
}

func endpoint(n topology.Names, name string) string { return string(n.Namespace) + "-api." + name }

func ownConsumers(n topology.Names) Grant {
	return exceptServices(n, Grant{Name: "own consumers", Publish: manage(n.Stream(), "*")})
}

// takeRuns can create a consumer only with the filter of an agent's, and can delete none.
func takeRuns(n topology.Names) Grant {
	create := api("CONSUMER.CREATE", n.Stream(), "*", n.Agent("").Filter)
	return exceptServices(n, Grant{Name: "take runs", Publish: append(pull(n.Stream(), "*"), create)})
}

// exceptServices takes the services' consumers out of a grant for all: a wildcard cannot stand for part of a name.
func exceptServices(n topology.Names, g Grant) Grant {
	for _, c := range n.Consumers() {
		g.Deny = append(g.Deny, manage(n.Stream(), c.Name)...)
	}
	return g
}

func caller(n topology.Names) Grant {
	g := worker(n, control.Caller, n.Requests("*"), n.DueRetries("*"))
	g.Subscribe = append(g.Subscribe, n.Control("owner.*"), n.Quotas(), n.Control("callers"), n.Stop("*"), n.Control("count.*"), n.Control("price"))
	g.Publish = slices.Concat(g.Publish,
		[]string{n.Control("owner.*"), n.Control("callers"), n.Control("ping.caller"), "$KV." + n.Cooldowns() + ".*"}, watch("KV_"+n.Cooldowns()),
		[]string{"$JS.API.INFO", n.Control("archive.any.usage")}, // how full storage is
		[]string{n.Claims("*"), n.Stop("*")},                     // a replay route; a call whose gateway is gone
		append(readBooks(n), n.Account(">")),
	)
	return g
}

func readBooks(n topology.Names) []string {
	return []string{api("STREAM.INFO", n.Books()), api("STREAM.MSG.GET", n.Books())}
}

// recorder may request a stop, for a call whose end the store has lost, and ask whether a runner is alive.
func recorder(n topology.Names) Grant {
	return Grant{
		Name: "be the recorder", Publish: []string{inboxes, n.Stop("*"), n.Control("runner.*")},
		Subscribe: []string{"$SRV.>", n.Control("archive.*.*"), n.Control("runner.*")},
	}
}

func gateway(n topology.Names, endpoints []string) Grant {
	replies := "KV_" + n.Replies()
	return Grant{
		Name:      "be the gateway",
		Publish:   []string{inboxes, n.Control("owner.*"), n.Control("count.*"), api("STREAM.INFO", replies), api("DIRECT.GET", replies, ">"), "$KV." + n.Replies() + ".*"},
		Subscribe: append([]string{"$SRV.>", n.Control("owner.*")}, endpoints...),
	}
}

// replayer may create the two expiring streams that replays go to, and no other.
func replayer(n topology.Names) Grant {
	objects := "OBJ_" + n.ReplayObjects()
	return Grant{Name: "be the replayer", Subscribe: []string{endpoint(n, "replay")}, Publish: []string{
		inboxes, n.ReplayPrefix() + ".>", "$JS.API.STREAM.NAMES", api("STREAM.INFO", topology.Names{Namespace: events.Namespace(n.ReplayPrefix())}.Stream()),
		api("STREAM.CREATE", topology.ReplayStream(n.ReplayPrefix())), "$JS.API.INFO", // the account may require a size
		api("STREAM.INFO", objects), api("STREAM.CREATE", objects), "$O." + n.ReplayObjects() + ".>",
	}}
}

func watchReplays(n topology.Names) Grant {
	stream, objects := topology.ReplayStream(n.ReplayPrefix()), "OBJ_"+n.ReplayObjects()
	return Grant{
		Name: "ask for replays", Subscribe: []string{n.ReplayPrefix() + ".>"},
		Publish: slices.Concat([]string{endpoint(n, "replay"), api("STREAM.INFO", stream), api("DIRECT.GET", objects, ">")}, manage(stream, "*"), watch(objects)),
	}
}

func api(verb, stream string, more ...string) string {
	subject := "$JS.API." + verb + "." + stream
	for _, token := range more {
		subject += "." + token
	}
	return subject
}

// watch is what the client library needs to read a bucket, which it does through a short-lived push consumer.
func watch(stream string) []string {
	return []string{
		api("STREAM.INFO", stream), api("CONSUMER.CREATE", stream, ">"), api("CONSUMER.DELETE", stream, "*"),
		"$JS.FC." + stream + ".>", "$JS.FC.*.*." + stream + ".>",
	}
}

// worker lets a service answer pings and work through its durable consumers.
func worker(n topology.Names, service control.Service, consumers ...topology.Consumer) Grant {
	g := Grant{Name: "be the " + string(service), Publish: []string{inboxes}, Subscribe: []string{n.Control("ping." + string(service))}}
	for _, c := range consumers {
		g.Publish = append(g.Publish, pull(n.Stream(), c.Name)...)
	}
	return g
}

// pull covers both forms of acknowledgement subject. The newer one adds a domain and an account.
func pull(stream, consumer string) []string {
	return []string{
		api("CONSUMER.INFO", stream, consumer), api("CONSUMER.MSG.NEXT", stream, consumer),
		"$JS.ACK." + stream + "." + consumer + ".>", "$JS.ACK.*.*." + stream + "." + consumer + ".>",
	}
}

func manage(stream, consumer string) []string {
	return append(pull(stream, consumer),
		api("CONSUMER.CREATE", stream, consumer), api("CONSUMER.CREATE", stream, consumer, ">"), api("CONSUMER.DELETE", stream, consumer))
}
