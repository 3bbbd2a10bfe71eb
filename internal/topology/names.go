// Package topology names a namespace's streams, buckets, consumers and subjects, and creates them.
package topology

import (
	"cmp"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
)

// ReplaySuffix follows the namespace in the subjects that its events are replayed to by default.
const ReplaySuffix = "-replay"

// Names derives every stream, bucket, consumer and side subject from a namespace.
type Names struct{ events.Namespace }

// NamesOf returns the names of a namespace, or of the default one if it is empty.
func NamesOf(namespace events.Namespace) Names {
	return Names{cmp.Or(namespace, events.DefaultNamespace)}
}

// Stream is the stream that holds the logs and the stop requests.
func (n Names) Stream() string { return n.Of("log") }

// Objects is the object store for data too large for a message.
func (n Names) Objects() string { return n.Of("objects") }

// Cooldowns is the bucket in which callers share which routes to avoid.
func (n Names) Cooldowns() string { return n.Of("cooldowns") }

// Books is the stream that holds what budgets and route limits have used.
func (n Names) Books() string { return n.Of("books") }

// Account is the subject of one record in Books.
func (n Names) Account(key string) string { return string(n.Namespace) + "-books." + key }

// Replies is the bucket in which gateways note which session holds a reply.
func (n Names) Replies() string { return n.Of("replies") }

// Of returns the name of one of the namespace's own things. With no underscore in thing, no two namespaces' names collide.
func (n Names) Of(thing string) string { return string(n.Namespace) + "_" + thing }

// Live is where the server repeats a session's events once they are stored.
func (n Names) Live(session string) string { return string(n.Namespace) + "-live." + session }

// Stop is where a session's cancels and deadlines are stored, outside its conditional range.
func (n Names) Stop(session string) string { return string(n.Namespace) + "-stop." + session }

// Control is a request subject between the parts of llmbus. Nothing on it is stored.
func (n Names) Control(topic string) string { return string(n.Namespace) + "-ctl." + topic }

// Tool is where the process that serves a tool takes its calls.
func (n Names) Tool(name string) string { return string(n.Namespace) + "-api.tool." + name }

// Quotas is where callers say how full storage is.
func (n Names) Quotas() string { return n.Control("ping.quotas") }

// Consumer is a durable consumer of the log. It has one filter, because a
// second makes the server far slower once there are many sessions.
type Consumer struct {
	Name   string // empty: a consumer of this process alone, which starts at the filter's last message
	Filter string
}

// Requests wakes callers for new calls. With a session other than "*", it is private to one caller.
func (n Names) Requests(session string) Consumer {
	return n.consumer("caller", session, events.KindInput)
}

// DueRetries wakes callers for retries whose wait is over. The session is as for Requests.
func (n Names) DueRetries(session string) Consumer {
	return n.consumer("caller-retries", session, events.KindRetry)
}

// Chunks wakes the assembler.
func (n Names) Chunks() Consumer { return n.consumer("assembler", "*", events.KindChunk) }

// Failures wakes the retrier for failed attempts and for waits.
func (n Names) Failures() Consumer { return n.consumer("retrier", "*", events.KindRetry) }

// Stops wakes the retrier for cancels and deadlines.
func (n Names) Stops() Consumer { return Consumer{n.Of("retrier-stops"), n.Stop("*")} }

// Agent wakes the workers of the agent with that name, which create it. Each agent's passes over the others' runs.
func (n Names) Agent(name string) Consumer { return n.consumer("agent-"+name, "*", events.KindRun) }

// Consumers lists the durable consumers that Provision creates.
func (n Names) Consumers() []Consumer {
	return []Consumer{n.Requests("*"), n.DueRetries("*"), n.Chunks(), n.Failures(), n.Stops()}
}

func (n Names) consumer(name, session string, kind events.Kind) Consumer {
	c := Consumer{Filter: n.Subject(session, kind)}
	if session == "*" {
		c.Name = n.Of(name)
	}
	return c
}

// Claims is where a replay route keeps how far its recordings have been played. The route may be "*".
func (n Names) Claims(route string) string { return string(n.Namespace) + "-claim." + route + ".>" }

// Recorder is the name of an archive's durable consumer.
func (n Names) Recorder(archive string) string { return n.Of("recorder-" + archive) }

// ReplayPrefix is where the namespace's events are replayed to by default.
func (n Names) ReplayPrefix() string { return string(n.Namespace) + ReplaySuffix }

// ReplayObjects is the expiring object store for the large data of replayed events, whatever their prefix.
func (n Names) ReplayObjects() string { return Names{events.Namespace(n.ReplayPrefix())}.Objects() }

// ReplayStream is the stream that a replay creates for a prefix.
func ReplayStream(prefix string) string { return strings.ReplaceAll(prefix, ".", "~") + "_replay" }

// ObjectStream is the stream behind an object store.
func ObjectStream(bucket string) string { return "OBJ_" + bucket }
