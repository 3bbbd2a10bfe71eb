// Package control is how the parts of llmbus ask each other things that are not events:
// whether a service is running, to cancel a call, and what a recorder holds.
package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Service names a service that a call waits for.
type Service string

// The services that a call needs.
const (
	Caller    Service = "caller"
	Assembler Service = "assembler"
	Retrier   Service = "retrier"
)

// ErrNotRunning says that no instance of a service is listening.
var ErrNotRunning = errors.New("not running")

// PresenceLifetime is how long a client trusts a caller's last answer.
const PresenceLifetime = 500 * time.Millisecond

// Presence is what a running service says of itself. Only callers have anything to say, and each gives the routes of all.
type Presence struct {
	DefaultRoute string      `json:"defaultRoute,omitempty"`
	Routes       []RouteInfo `json:"routes,omitempty"`
}

// RouteInfo is what a client may know of a route.
type RouteInfo struct {
	Name     string      `json:"name"`
	Dialect  llm.Dialect `json:"dialect"`
	Model    string      `json:"model,omitempty"`
	Fallback []string    `json:"fallback,omitempty"`
}

func pingSubject(j *journal.Journal, service Service, session string) string {
	if session == "" {
		return j.Names().Control("ping." + string(service))
	}
	return j.Names().Control("ping." + string(service) + "." + session)
}

// Announce answers pings for a service until stop is called. A service that works for one session only names it.
func Announce(j *journal.Journal, service Service, session string, describe func() Presence) (stop func(), err error) {
	return j.Conn().Answer(pingSubject(j, service, session), func([]byte) []byte {
		var p Presence
		if describe != nil {
			p = describe()
		}
		body, _ := json.Marshal(p) // strings and numbers only
		return body
	})
}

// Ping asks whether a service is running for a session, or for all if that is empty.
// Its error is ErrNotRunning only if the server knows of no instance.
func Ping(ctx context.Context, j *journal.Journal, service Service, session string) (p Presence, err error) {
	var missed time.Time
	err = j.Conn().Retry(ctx, func() (err error) {
		p, err = ask(ctx, j, pingSubject(j, service, ""))
		if errors.Is(err, nats.ErrNoResponders) && session != "" {
			p, err = ask(ctx, j, pingSubject(j, service, session))
		}
		if errors.Is(err, nats.ErrNoResponders) {
			missed = cmp.Or(missed, time.Now())
			if othersMayBeReconnecting(j) && time.Since(missed) < reconnectTime {
				return natsconn.ErrUnavailable
			}
			return fmt.Errorf("the %s of namespace %s is %w: start `llmbus serve`", service, j.Names().Namespace, ErrNotRunning)
		}
		if err != nil {
			return fmt.Errorf("no %s answers: %w", service, err)
		}
		return nil
	})
	return p, err
}

func ask(ctx context.Context, j *journal.Journal, subject string) (p Presence, err error) {
	reply, err := j.Conn().Ask(ctx, answerTimeout, subject, nil)
	if err == nil {
		err = json.Unmarshal(reply, &p)
	}
	return p, err
}

// reconnectTime is how long a service takes to be back once a server is there for it.
const reconnectTime = 2 * time.Second

// othersMayBeReconnecting says whether a running service could be unknown to the
// server: its own node may just have died, or the only server has been restarted.
func othersMayBeReconnecting(j *journal.Journal) bool {
	return j.Conn().ConnectedClusterName() != "" || j.Conn().Stats().Reconnects > 0
}
