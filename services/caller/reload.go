package caller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/books"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/keyfile"
	"github.com/llmbus/llmbus/internal/memory"
)

// capacity is the room for attempts on each route.
type capacity struct {
	gates  map[string]*gate
	memory *memory.Bulkheads // of the requests of running attempts
	books  *books.Keeper     // of budgets and limits
	// current ends when a reload replaces the capacity.
	current context.Context
	end     context.CancelFunc
}

// Routes returns the routing table in force. A reload replaces it, so read it once for each decision.
func (c *caller) Routes() Routes {
	routes := c.Live.Load()
	routes.cooldowns = c.cooldowns
	return routes
}

// followRoutes fits the capacity to each routing table until stop is called. Attempts under way keep their old adapters.
func (c *caller) followRoutes() (stop func(), err error) {
	var old Routes
	keeper := books.NewKeeper(c.j)
	c.capacity.Store(&capacity{books: keeper, end: func() {}})
	unwatch, err := c.Live.Watch(func(routes Routes) error {
		c.capacity.Swap(c.capacity.Load().fit(routes, cmp.Or(c.Memory, memory.Target())/20)).end()
		old.closeIdleConnections()
		old = routes
		return c.announceBudgets(routes)
	})
	if err != nil {
		keeper.Close()
		return nil, err
	}
	return func() {
		unwatch()
		keeper.Close()
		old.closeIdleConnections()
	}, nil
}

// fit returns the capacity for routes. Attempts under way go on counting against the routes that stay.
func (old *capacity) fit(routes Routes, bytes int64) *capacity {
	next := &capacity{gates: map[string]*gate{}, memory: old.memory, books: old.books}
	next.current, next.end = context.WithCancel(context.Background())
	for name, route := range routes.ByName {
		next.gates[name] = cmp.Or(old.gates[name], &gate{})
		next.gates[name].resize(cmp.Or(route.MaxConcurrent, routeCapacity))
	}
	if old.memory == nil || !maps.Equal(old.gates, next.gates) {
		next.memory = memory.NewBulkheads(bytes, slices.Collect(maps.Keys(routes.ByName)))
	}
	return next
}

func (rs Routes) closeIdleConnections() {
	for _, route := range rs.ByName {
		for _, m := range route.members() {
			if adapter, ok := m.Adapter.(interface{ CloseIdleConnections() }); ok {
				adapter.CloseIdleConnections()
			}
		}
	}
}

// removedRoute is kept for the calls that were made while it was on offer.
type removedRoute struct {
	Route
	until time.Time
}

// Replacing returns rs as the table that follows old at a reload.
func (rs Routes) Replacing(old Routes, now time.Time) Routes {
	rs.removed = map[string]removedRoute{}
	maps.Copy(rs.removed, old.removed)
	for name, route := range old.ByName {
		rs.ByName[name].inheritKeys(route)
		// A gateway goes on naming the route until it has heard, and its call then takes a moment to be stored.
		rs.removed[name] = removedRoute{route, now.Add(2 * control.PresenceLifetime)}
	}
	maps.DeleteFunc(rs.removed, func(name string, _ removedRoute) bool {
		_, stays := rs.ByName[name]
		return stays
	})
	return rs
}

// inheritKeys lets each member with a key file keep its old key, for as long as the provider refuses the new one.
func (r Route) inheritKeys(old Route) {
	for _, m := range r.members() {
		if heir, ok := m.Adapter.(*keyfile.Adapter); ok {
			for _, replaced := range old.members() {
				heir.Inherit(replaced.Adapter)
			}
		}
	}
}

// forCallAt returns the table with the removed routes that a call made at that time may still use.
func (rs Routes) forCallAt(requested time.Time) Routes {
	for name, removed := range rs.removed {
		if requested.Before(removed.until) {
			byName := map[string]Route{name: removed.Route}
			maps.Copy(byName, rs.ByName)
			rs.ByName = byName
		}
	}
	return rs
}
