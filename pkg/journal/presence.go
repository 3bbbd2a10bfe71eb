package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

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

// Presence is what a running service says of itself. Only callers have anything to say.
type Presence struct {
	DefaultRoute string      `json:"defaultRoute,omitempty"`
	Routes       []RouteInfo `json:"routes,omitempty"`
	// Refusal says why new calls are not being accepted.
	Refusal *llm.Failure `json:"refusal,omitempty"`
	// NearlyFull says that a refusal may come at any moment, so this answer is good for one call only.
	NearlyFull bool `json:"nearlyFull,omitempty"`
}

// RouteInfo is what a client may know of a route.
type RouteInfo struct {
	Name    string      `json:"name"`
	Dialect llm.Dialect `json:"dialect"`
	Model   string      `json:"model,omitempty"`
}

func (j *Journal) pingSubject(service Service, session string) string {
	if session == "" {
		return j.names.Control("ping." + string(service))
	}
	return j.names.Control("ping." + string(service) + "." + session)
}

// Announce answers pings for a service until stop is called. A service that works for one session only names it.
func (j *Journal) Announce(service Service, session string, describe func() Presence) (stop func(), err error) {
	sub, err := j.nc.Subscribe(j.pingSubject(service, session), func(msg *nats.Msg) {
		var p Presence
		if describe != nil {
			p = describe()
		}
		body, _ := json.Marshal(p) // strings and numbers only
		_ = msg.Respond(body)      // the asker tries again
	})
	return func() { _ = sub.Unsubscribe() }, err
}

// Ping asks whether a service is running for a session, or for all if that is empty.
// Its error is ErrNotRunning only if the server knows of no instance.
func (j *Journal) Ping(ctx context.Context, service Service, session string) (p Presence, err error) {
	var missed time.Time
	err = j.Persist(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		reply, err := j.nc.RequestWithContext(ctx, j.pingSubject(service, ""), nil)
		if errors.Is(err, nats.ErrNoResponders) && session != "" {
			reply, err = j.nc.RequestWithContext(ctx, j.pingSubject(service, session), nil)
		}
		if errors.Is(err, nats.ErrNoResponders) {
			if missed = cmp.Or(missed, time.Now()); j.othersMayBeReconnecting() && time.Since(missed) < reconnectTime {
				return errUnavailable
			}
			return fmt.Errorf("the %s of namespace %s is %w: start `llmbus serve`", service, j.names.Namespace, ErrNotRunning)
		}
		if err != nil {
			return fmt.Errorf("no %s answers: %w", service, err)
		}
		return json.Unmarshal(reply.Data, &p)
	})
	return p, err
}

// reconnectTime is how long a service takes to be back once a server is there for it.
const reconnectTime = 2 * time.Second

// othersMayBeReconnecting says whether a running service could be unknown to the
// server: its own node may just have died, or the only server has been restarted.
func (j *Journal) othersMayBeReconnecting() bool {
	return j.nc.ConnectedClusterName() != "" || j.nc.Stats().Reconnects > 0
}
