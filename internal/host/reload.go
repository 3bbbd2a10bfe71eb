package host

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/llmbus/llmbus/internal/clients"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/retention"
)

// makeReloadable returns what gives the running services the settings of another Pipeline, as far as those can change.
func (p *Pipeline) makeReloadable() func(next Pipeline) error {
	p.Caller.Live, p.Retention = live.New(p.Caller.Routes), p.retention()
	return func(next Pipeline) error {
		old := p.Caller.Live.Load()
		if len(next.Caller.Routes.ByName) == 0 && len(old.ByName) > 0 { // as in a file that is still being written
			return errors.New("the new configuration has no routes")
		}
		for name, route := range next.Caller.Routes.ByName {
			// A start only warns of a missing key. Here it would break calls that work.
			for _, reason := range route.MissingKeys() {
				if !slices.Contains(old.ByName[name].MissingKeys(), reason) {
					return errors.New(reason)
				}
			}
		}
		_ = p.Retention.Store(next.retention().Load()) // nothing watches it
		if running := p.Gateway.Clients; running != nil {
			table := next.Gateway.Clients.Load()
			if table == nil && running.Load() != nil {
				table, _ = clients.NewTable(nil, "") // removing the last client must not open the gateway to its token
			}
			_ = running.Store(table) // nothing watches it
		}
		if err := p.Caller.Live.Store(next.Caller.Routes.Replacing(old, time.Now())); err != nil {
			p.Journal.Logger().Warn("the new routes are in force, but not all of them are announced", "error", err)
		}
		return nil
	}
}

// retention is the empty policy where none is set.
func (p *Pipeline) retention() *live.Value[retention.Policy] {
	return cmp.Or(p.Retention, live.New(retention.Policy{}))
}

// Reload puts next's routes, clients and retention in force, in a group that [Pipeline.Start] returned.
func (g *Group) Reload(next Pipeline) error { return g.reload(next) }
