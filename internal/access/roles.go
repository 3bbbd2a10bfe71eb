// Package access lists the least NATS permissions of each user of a namespace.
// The server configuration under deploy and the table in the docs are made from it.
package access

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// Grant is what one activity takes.
type Grant struct {
	Name               string
	Publish, Subscribe []string
}

// Role is a kind of NATS user.
type Role struct {
	Name   string
	Grants []Grant
}

const inboxes = "_INBOX.>"

// Roles returns the roles of a namespace.
func Roles(n journal.Names) []Role {
	log, objects, cooldowns := n.Stream(), "OBJ_"+n.Objects(), "KV_"+n.Cooldowns()
	write := func(kind events.Kind) Grant {
		return Grant{Name: "write " + string(kind), Publish: []string{n.Subject("*", kind)}}
	}
	var (
		read = Grant{
			Name: "read", Subscribe: []string{inboxes},
			Publish: slices.Concat([]string{api("STREAM.INFO", log), api("STREAM.MSG.GET", log), api("DIRECT.GET", objects, ">")}, watch(objects)),
		}
		follow = Grant{Name: "follow", Subscribe: []string{n.Live("*")}}
		// Deleting the object of an append that lost its race purges its chunks.
		spill = Grant{Name: "store large data", Publish: []string{"$O." + n.Objects() + ".>", api("STREAM.PURGE", objects)}}
		call  = Grant{Name: "call", Publish: []string{n.Subject("*", events.KindInput), n.Stop("*"), n.Control("ping.>")}}
		scan  = Grant{Name: "own consumers", Publish: []string{
			api("CONSUMER.CREATE", log, ">"), api("CONSUMER.INFO", log, "*"), api("CONSUMER.MSG.NEXT", log, "*"), api("CONSUMER.DELETE", log, "*"),
		}}
		agent = []Grant{read, follow, spill, call}
	)
	return []Role{
		{"agent", agent},
		{"observer", []Grant{read, follow, scan}},
		{"caller", []Grant{
			read, spill, write(events.KindChunk), write(events.KindRetry), serve(n, journal.Caller, n.Requests("*"), n.DueRetries("*")),
			{Name: "own attempts", Publish: []string{n.Control("owner.*")}, Subscribe: []string{n.Control("owner.*"), n.Stop("*")}},
			{Name: "cooldowns", Publish: append(watch(cooldowns), "$KV."+n.Cooldowns()+".*")},
		}},
		{"assembler", []Grant{read, spill, write(events.KindRetry), write(events.KindOutcome), serve(n, journal.Assembler, n.Chunks())}},
		{"retrier", []Grant{
			read, spill, write(events.KindChunk), write(events.KindRetry), write(events.KindOutcome), serve(n, journal.Retrier, n.Failures(), n.Stops()),
		}},
		{"recorder", []Grant{read, scan}},
		{"replayer", []Grant{read, scan}},
		{"gateway", agent},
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

// serve lets a service answer pings and work through its durable consumers.
func serve(n journal.Names, service journal.Service, consumers ...journal.Consumer) Grant {
	g := Grant{Name: "be the " + string(service), Publish: []string{inboxes}, Subscribe: []string{n.Control("ping." + string(service))}}
	for _, c := range consumers {
		g.Publish = append(g.Publish, api("CONSUMER.INFO", n.Stream(), c.Name), api("CONSUMER.MSG.NEXT", n.Stream(), c.Name))
		g.Publish = append(g.Publish, acks(n.Stream()+"."+c.Name)...)
	}
	return g
}

// acks covers both forms of a consumer's acknowledgement subjects. The newer one adds a domain and an account.
func acks(consumer string) []string {
	return []string{"$JS.ACK." + consumer + ".>", "$JS.ACK.*.*." + consumer + ".>"}
}
