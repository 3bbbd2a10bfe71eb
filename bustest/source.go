package bustest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/llmbus/llmbus"
	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/recording"
	"github.com/llmbus/llmbus/internal/redact"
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
	routes    caller.Routes // of the mock
	mock      *mock.Server
	recording *recording.Recording
	live      bool // a real provider, whose waits have to be kept
}

func (src source) records() bool {
	return src.recording != nil && src.recording.Mode != recording.Replay
}

func (s settings) source(t testing.TB) (src source, err error) {
	t.Helper()
	if s.recording != "" {
		if src.recording, err = s.openRecording(); err != nil || !src.records() {
			return src, err
		}
	} else if s.recordedTools {
		return src, errors.New("RecordedTools needs a Recording")
	}
	if src.records() && s.mock == nil {
		src.live = true
		src.config, err = recording.LoadConfig(cmp.Or(s.config, os.Getenv("LLMBUS_CONFIG")))
		if len(s.routes) > 0 {
			src.config.DefaultRoute = s.routes[0]
		}
		return src, err
	}
	src.mock = mock.StartConfig(t, *cmp.Or(s.mock, &mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true}))
	src.routes, err = s.mockRoutes(src.mock)
	return src, err
}

// install gives the pipeline its routes, unless they are the configuration's.
func (src source) install(p *host.Pipeline, names []string) error {
	if src.mock != nil {
		p.Caller.Routes, p.Retrier.SkipWaits = src.routes, true
	}
	if src.recording == nil {
		return nil
	}
	return src.recording.Install(p, names...)
}

// table returns one route under all of its names.
func (s settings) table(route caller.Route) caller.Routes {
	names := s.routes
	if len(names) == 0 {
		names = []string{defaultRoute}
	}
	routes := caller.Routes{Default: names[0], ByName: map[string]caller.Route{}}
	for _, name := range names {
		routes.ByName[name] = route
	}
	return routes
}

func (s settings) openRecording() (_ *recording.Recording, err error) {
	o := recording.Options{Path: s.recording, Matching: replayer.Matching{ByOrder: s.byOrder, Speed: s.speed}}
	if o.Mode, err = recording.ParseMode(os.Getenv(RecordVariable)); err != nil {
		return nil, fmt.Errorf("%s: %w", RecordVariable, err)
	}
	if o.Matching.Ignore, err = replayer.CompileIgnore(s.ignore); err != nil {
		return nil, fmt.Errorf("ignore: %w", err)
	}
	if err := replayer.CheckSpeed(s.speed); err != nil {
		return nil, fmt.Errorf("speed: %w", err)
	}
	if o.Redactor, err = redact.New(s.redact, s.keep); err != nil {
		return nil, err
	}
	o.Tools, o.Scripted = s.recordedTools, s.mock != nil
	opened, err := recording.Open(o)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: to record it, run this test with %s=1", err, RecordVariable)
	}
	return opened, err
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
