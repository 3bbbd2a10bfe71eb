package rerun

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

// readers is how many logs are read at once.
const readers = 8

// each returns what read makes of each source, in their order.
func each[T any](ctx context.Context, sources []Source, read func(context.Context, Source) (T, error)) ([]T, error) {
	results := make([]T, len(sources))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for i, source := range sources {
		group.Go(func() (err error) {
			if err = context.Cause(ctx); err == nil {
				results[i], err = read(ctx, source)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}

// ReadAll reads the calls of each source. Files need no client.
func ReadAll(ctx context.Context, client *bus.Client, sources []Source) ([]compare.Session, error) {
	return each(ctx, sources, func(ctx context.Context, s Source) (compare.Session, error) { return s.Read(ctx, client) })
}

// Results returns the sources of the rerun with that name, and its answers for each under the source's own name.
// There are none if no rerun has the name.
func Results(ctx context.Context, client *bus.Client, name string) (sources []Source, answers []compare.Session, err error) {
	var own []Source
	for s, err := range client.Sessions(ctx, bus.SessionFilter{Labels: events.Labels{control.RerunLabel: name}}) {
		if err != nil {
			return nil, nil, err
		}
		if s.Parent == "" { // a fork has the label too
			own = append(own, Source{Session: s.ID})
		}
	}
	parts, err := each(ctx, own, func(ctx context.Context, s Source) (answeredPart, error) { return readPart(ctx, client, s) })
	latest := map[Source]map[int]compare.Call{}
	for _, p := range parts {
		if p.source == (Source{}) { // someone else's session, with a label of that name
			continue
		}
		if latest[p.source] == nil {
			latest[p.source] = map[int]compare.Call{}
		}
		for _, c := range p.calls {
			if c.Number = numberOf(c.ID); c.Number > 0 {
				latest[p.source][c.Number] = c
			}
		}
	}
	sources = slices.SortedFunc(maps.Keys(latest), func(a, b Source) int { return cmp.Compare(a.String(), b.String()) })
	for _, source := range sources {
		calls := slices.SortedFunc(maps.Values(latest[source]), func(a, b compare.Call) int { return a.Number - b.Number })
		answers = append(answers, compare.Session{Name: source.String(), ID: source.Session, File: source.File, Calls: calls, Rerun: true})
	}
	return sources, answers, err
}

type answeredPart struct {
	source Source
	calls  []compare.Call
}

func readPart(ctx context.Context, client *bus.Client, own Source) (p answeredPart, err error) {
	session, err := own.read(ctx, client, func(e events.Event) error {
		if c, ok := e.Data.(*events.Custom); ok && c.Type == sourceEvent {
			return json.Unmarshal(c.Data, &p.source)
		}
		return nil
	}, nil)
	p.calls = session.Calls
	return p, err
}
