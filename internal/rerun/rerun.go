// Package rerun asks recorded calls again, each from its recorded history, with another route, model or system prompt.
//
// The new calls are ordinary ones, in sessions that have the rerun's labels and none of the recorded ones.
// Their ids follow from what is asked, so the log is all the state that resuming needs.
package rerun

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Source is a recorded session: on the bus, or in a file.
type Source struct {
	Session string `json:"session,omitempty"`
	File    string `json:"file,omitempty"` // absolute
}

func (s Source) String() string { return cmp.Or(s.File, s.Session) }

// Read reads the source's calls; see compare.Read. A file needs no client.
func (s Source) Read(ctx context.Context, client *bus.Client) (compare.Session, error) {
	return s.read(ctx, client, nil, nil)
}

// read is Read that first shows each event to see, unless that is nil.
func (s Source) read(ctx context.Context, client *bus.Client, see func(events.Event) error, asked func(*events.State, *compare.Call)) (compare.Session, error) {
	log := events.ReadPath(s.File)
	if s.File == "" {
		onBus, err := client.Session(s.Session, nil)
		if err != nil {
			return compare.Session{}, err
		}
		log = onBus.Events(ctx)
	}
	session, err := compare.Read(func(yield func(events.Event, error) bool) {
		for e, err := range log {
			if err == nil && see != nil {
				err = see(e)
			}
			if !yield(e, err) {
				return
			}
		}
	}, asked)
	session.Name, session.File = s.String(), s.File
	if err != nil && !strings.Contains(err.Error(), session.Name) {
		err = fmt.Errorf("%s: %w", s, err)
	}
	return session, err
}

// Change is what differs from the recorded calls. What is empty stays as it was recorded.
type Change struct {
	Route, Model string
	System       *string
}

// target is where a call goes.
type target struct{ route, model string }

// target resolves the route and the model, so that a route whose model has changed makes another call.
func (c Change) target(recorded *events.Request, routes bus.Routes) (target, error) {
	name := cmp.Or(c.Route, recorded.Route, routes.DefaultRoute)
	i := slices.IndexFunc(routes.Routes, func(r bus.Route) bool { return r.Name == name })
	if i < 0 {
		var known []string
		for _, r := range routes.Routes {
			known = append(known, r.Name)
		}
		return target{}, llm.Failf(llm.CodeNoRoute, "there is no route %.140q: give --route one of %v", name, known)
	}
	if c.Route != "" {
		return target{name, cmp.Or(c.Model, routes.Routes[i].Model, recorded.Model)}, nil
	}
	return target{name, cmp.Or(c.Model, recorded.Model, routes.Routes[i].Model)}, nil
}

// request returns a recorded request with the change, and without its messages.
func (c Change) request(recorded llm.Request, to target) bus.Request {
	r := bus.Request{Route: to.route, Model: to.model, System: recorded.System, SystemBlocks: recorded.SystemBlocks, Tools: recorded.Tools, Options: recorded.Options}
	if c.System != nil {
		r.System, r.SystemBlocks = *c.System, nil
	}
	if native := rawjson.Parse([]byte(r.Options.Native.JSON)); native.Take(codec.GatewayMember) != nil { // it names the client's response
		r.Options.Native.JSON = llm.RawJSON(native.JSON())
	}
	return r
}

// Name returns the name of the rerun that these values describe.
func Name(values ...any) string { return "rerun-" + digest(values...)[:8] }

func digest(values ...any) string {
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(values) // strings, numbers and lists of them
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}
