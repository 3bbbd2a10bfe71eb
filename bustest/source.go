package bustest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/replayer"
)

const (
	defaultRoute = "main"
	mockModel    = "mock"
	stallTimeout = time.Second
)

// source is where a kit's answers come from.
type source struct {
	config    llmbus.Config // with the real routes, if live
	routes    caller.Routes // otherwise
	mock      *mock.Server
	recorded  *replayer.Recording
	rerecords bool
	live      bool // a real provider, whose waits have to be kept
}

func (s settings) source(t testing.TB) (src source, err error) {
	t.Helper()
	if text := os.Getenv(RecordVariable); text != "" && s.recording != "" {
		if src.rerecords, err = strconv.ParseBool(text); err != nil {
			return src, fmt.Errorf("%s=%.40q: want 1 or 0", RecordVariable, text)
		}
	}
	if src.rerecords {
		if err := checkWritable(s.recording); err != nil {
			return src, err
		}
	}
	switch {
	case s.recording != "" && !src.rerecords:
		if src.recorded, err = s.loadRecording(); err == nil {
			src.routes = s.table(caller.Route{Dialect: replayer.Dialect, Replay: oneRoute{src.recorded}}, src.recorded.Routes()...)
		}
	case src.rerecords && s.mock == nil:
		src.live = true
		src.config, err = llmbus.LoadConfig(cmp.Or(s.config, os.Getenv("LLMBUS_CONFIG")))
		src.config.Storage = llmbus.Storage{} // which is meant for another server
		if len(s.routes) > 0 {
			src.config.DefaultRoute = s.routes[0]
		}
	default:
		src.mock = mock.StartConfig(t, *cmp.Or(s.mock, &mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true}))
		src.routes, err = s.mockRoutes(src.mock)
	}
	return src, err
}

// table returns one route under all of its names.
func (s settings) table(route caller.Route, more ...string) caller.Routes {
	names := s.routes
	if len(names) == 0 {
		names = []string{defaultRoute}
	}
	routes := caller.Routes{Default: names[0], ByName: map[string]caller.Route{}}
	for _, name := range slices.Concat(names, more) {
		routes.ByName[name] = route
	}
	return routes
}

func (s settings) loadRecording() (*replayer.Recording, error) {
	matching := replayer.Matching{ByOrder: s.byOrder}
	for _, pattern := range s.ignore {
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return nil, fmt.Errorf("ignore: %w", err)
		}
		matching.Ignore = append(matching.Ignore, compiled)
	}
	paths, err := recordedFiles(s.recording)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: to record it, run this test with %s=1", err, RecordVariable)
	} else if err != nil {
		return nil, err
	}
	return replayer.LoadFiles(s.recording, paths, matching)
}

// oneRoute plays each recorded call once, whichever of its route's names a call uses.
type oneRoute struct{ *replayer.Recording }

func (r oneRoute) Next(ctx context.Context, j *journal.Journal, call replay.Call) (replay.Playback, error) {
	call.Route = defaultRoute
	return r.Recording.Next(ctx, j, call)
}

// checkRecordable fails a test early if its default route cannot answer.
func checkRecordable(routes caller.Routes) error {
	switch route, ok := routes.ByName[routes.Default]; {
	case !ok && (routes.Default != "" || len(routes.ByName) == 0):
		return fmt.Errorf("cannot record: %w", routes.Unknown(routes.Default))
	case route.Unusable != nil:
		return fmt.Errorf("cannot record: %w", route.Unusable)
	}
	return nil
}

func (s settings) mockRoutes(up *mock.Server) (caller.Routes, error) {
	dialect := cmp.Or(s.dialect, llm.OpenAIChat)
	route := config.Route{Dialect: dialect, BaseURL: up.URL, Model: mockModel, IdleTimeout: s.timeout}
	if s.scripts(mock.Stall, mock.NoHeaders, mock.Random) {
		route.IdleTimeout = cmp.Or(s.timeout, stallTimeout)
	}
	if s.scripts(mock.KeepaliveOnly) { // which is never silent
		route.AttemptTimeout = cmp.Or(s.timeout, stallTimeout)
	}
	built, err := config.OneRoute(defaultRoute, route)
	if err != nil {
		return caller.Routes{}, err
	}
	if s.policy != nil {
		built.Policy, err = *s.policy, s.policy.Validate()
	}
	up.Watch(context.Background()) // from now on a refusal waits for its dial, however late
	built.Adapter = watched{built.Adapter.(pooled), up}
	return s.table(built), err
}

// scripts reports whether the mock may play any of the behaviours.
func (s settings) scripts(behaviours ...mock.Step) bool {
	return s.mock != nil && slices.ContainsFunc(behaviours, func(b mock.Step) bool {
		drawn := s.mock.Weights[b.Behaviour] > 0
		return drawn || slices.ContainsFunc(s.mock.Script, func(step mock.Step) bool { return step.Behaviour == b.Behaviour })
	})
}

type pooled interface {
	llm.Adapter
	CloseIdleConnections()
}

// watched tells the mock of each dial that it refused, so that a connection_refused step fails exactly one attempt.
type watched struct {
	pooled
	up *mock.Server
}

func (w watched) Stream(ctx context.Context, req llm.Request) iter.Seq[llm.Chunk] {
	return w.pooled.Stream(w.up.Watch(ctx), req)
}
