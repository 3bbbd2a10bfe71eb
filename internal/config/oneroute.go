package config

import "github.com/llmbus/llmbus/services/caller"

// OneRoute checks and builds a route that comes from no file and needs no key.
func OneRoute(name string, r Route) (caller.Route, error) {
	c := Config{Routes: map[string]Route{name: r}}
	if err := c.check(); err != nil {
		return caller.Route{}, err
	}
	routes, err := c.Build(func(string) string { return "" })
	return routes.ByName[name], err
}
