package control

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/events"
)

const heartbeatInterval = time.Second

// Callers is one caller's view of the routes of all that are running. Each publishes its own
// when it starts and then as a heartbeat, so any one of them can answer for all at once.
type Callers struct {
	j    *journal.Journal
	self heartbeat

	mu     sync.Mutex
	others map[string]*heartbeat
}

type heartbeat struct {
	ID      string `json:"id"`
	Session string `json:"session,omitempty"` // the only one that the caller works for
	Presence
	silent time.Duration
}

// JoinCallers publishes a caller's routes until ctx ends or leave is called. A caller for one session only names it.
func JoinCallers(ctx context.Context, j *journal.Journal, session string, routes Presence) (c *Callers, leave func(), err error) {
	c = &Callers{j: j, self: heartbeat{ID: events.NewID(), Session: session, Presence: routes}, others: map[string]*heartbeat{}}
	// One caller's view stands in for the others' heartbeats, which come within moments.
	if view, err := ask(ctx, j, pingSubject(j, Caller, "")); err == nil {
		c.others[""] = &heartbeat{Presence: view, silent: AbsenceGrace - heartbeatInterval}
	}
	sub, err := j.Conn().Subscribe(c.subject(), c.receive)
	if err != nil {
		return nil, nil, err
	}
	c.publish()
	stopBeating := backoff.Every(ctx, heartbeatInterval, c.beat)
	withdraw := sync.OnceFunc(func() {
		stopBeating()
		c.mu.Lock()
		defer c.mu.Unlock()
		c.self.Presence = Presence{} // a caller that is draining takes no calls
		c.publish()
	})
	detach := context.AfterFunc(ctx, withdraw)
	return c, func() {
		detach()
		withdraw()
		_ = sub.Unsubscribe()
	}, nil
}

// Offer replaces the caller's routes, unless ctx has ended. If they differ, it waits until no client trusts the old ones.
func (c *Callers) Offer(ctx context.Context, routes Presence) error {
	c.mu.Lock()
	changed := ctx.Err() == nil && !reflect.DeepEqual(c.self.Presence, routes)
	if changed {
		c.self.Presence = routes
		c.publish()
	}
	c.mu.Unlock()
	if !changed {
		return nil
	}
	return backoff.Sleep(ctx, PresenceLifetime)
}

func (c *Callers) subject() string { return c.j.Names().Control("callers") }

func (c *Callers) publish() {
	body, _ := json.Marshal(c.self)           // strings only
	_ = c.j.Conn().Publish(c.subject(), body) // the next heartbeat makes up for it
}

func (c *Callers) receive(msg *nats.Msg) {
	var h heartbeat
	if json.Unmarshal(msg.Data, &h) != nil || h.ID == c.self.ID {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.others[h.ID] == nil {
		c.publish()
	}
	c.others[h.ID] = &h
}

// beat publishes a heartbeat and forgets silent callers. Time without a connection does not count against them.
func (c *Callers) beat(context.Context) {
	if !c.j.Conn().IsConnected() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.publish()
	for id, other := range c.others {
		other.silent += heartbeatInterval
		if other.silent >= AbsenceGrace {
			delete(c.others, id)
		}
	}
}

// Routes returns own, with the routes of the other callers that work for a session, or for all if that is empty.
func (c *Callers) Routes(own Presence, session string) Presence {
	c.mu.Lock()
	defer c.mu.Unlock()
	own.Routes = slices.Clone(own.Routes)
	for _, id := range slices.Sorted(maps.Keys(c.others)) {
		if other := c.others[id]; other.Session == "" || other.Session == session {
			own.DefaultRoute = cmp.Or(own.DefaultRoute, other.DefaultRoute)
			own.Routes = append(own.Routes, other.Routes...)
		}
	}
	slices.SortStableFunc(own.Routes, func(a, b RouteInfo) int { return strings.Compare(a.Name, b.Name) })
	own.Routes = slices.CompactFunc(own.Routes, func(a, b RouteInfo) bool { return a.Name == b.Name })
	return own
}

// OtherHas reports whether another caller has a route for a session. An empty name is the default route.
func (c *Callers) OtherHas(route, session string) bool {
	others := c.Routes(Presence{}, session)
	route = cmp.Or(route, others.DefaultRoute)
	return slices.ContainsFunc(others.Routes, func(r RouteInfo) bool { return r.Name == route })
}
