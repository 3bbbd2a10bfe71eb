package main

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/services/replayer"
)

// checkServedRoute compares the route that a call's own configuration file means with
// the one that the running caller will take. A call meant for a recording must not reach a provider.
func checkServedRoute(c *cli.Context, conn connection, route string) error {
	path := c.String("config")
	meant, ok := conn.settings.file().Describe(route)
	if path == "" || !ok {
		return nil
	}
	served, err := control.Ping(c.Context, conn.Journal, control.Caller, "")
	if err != nil {
		return err
	}
	taken := cmp.Or(route, served.DefaultRoute)
	if taken == meant.Name && slices.ContainsFunc(served.Routes, func(r control.RouteInfo) bool { return reflect.DeepEqual(r, meant) }) {
		return nil
	}
	const reason = "the running `llmbus serve` makes this call with its own routes"
	replays := slices.ContainsFunc(served.Routes, func(r control.RouteInfo) bool { return r.Name == taken && r.Dialect == replayer.Dialect })
	if meant.Dialect == replayer.Dialect && !replays {
		return usagef("%s, so it would not replay route %s of %s: give that file to serve and name the route, or use another --data directory", reason, meant.Name, path)
	}
	fmt.Fprintf(c.App.ErrWriter, "%s, not with route %s of %s\n", reason, meant.Name, path)
	return nil
}
