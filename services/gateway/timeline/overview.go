package timeline

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway"
)

const (
	day = 24 * time.Hour
	// latelyPeriod is what counts as now.
	latelyPeriod = 5 * time.Minute
	// The busiest groups are listed, and the busiest of those have a colour in the charts.
	maxGroups, maxCharted = 20, 5
	maxLabelKeys          = 8
)

// scale is how a period of up to longest is cut into bars.
type scale struct {
	longest, bar time.Duration
	key, layout  string // of the usage rows
}

var scales = []scale{
	{2 * time.Hour, time.Minute, control.ByMinute, time.RFC3339},
	{4 * day, time.Hour, control.ByHour, time.RFC3339},
	{120 * day, day, control.ByDay, time.DateOnly},
}

// scaleFor returns the finest scale that suits a period, and how many bars that takes.
func scaleFor(period time.Duration) (s scale, bars int) {
	for _, s = range scales {
		if period <= s.longest {
			break
		}
	}
	return s, int((min(period, s.longest) + s.bar - 1) / s.bar)
}

// overview is the calls that have ended in a period, over time and by group.
type overview struct {
	Since int64 `json:"since"` // Unix milliseconds
	BarMs int64 `json:"barMs"`
	Bars  []bar `json:"bars"`

	Total    control.UsageFigures `json:"total"`
	Lately   control.UsageFigures `json:"lately"`
	LatelyMs int64                `json:"latelyMs"`

	By         string  `json:"by"`
	Groups     []group `json:"groups"`
	MoreGroups int     `json:"moreGroups"`
	// LabelKeys are those of the latest sessions, to group by.
	LabelKeys []string `json:"labelKeys"`

	// Waiting counts the sessions that await approval, up to maxWaitingSessions.
	Waiting int `json:"waiting"`
}

type bar struct {
	control.UsageFigures
	// Groups has the shares of the first of the overview's groups.
	Groups [maxCharted]*control.UsageFigures `json:"groups"`
}

type group struct {
	control.UsageFigures
	Value *string `json:"value"` // nil for the calls that lack the label
}

// overviewSources is what the recorder is asked for. Percentiles do not add up, so each grouping is a query.
type overviewSources struct {
	total, lately, byBar, byGroup, byBarAndGroup []bus.UsageRow
	latest, waiting                              []bus.Summary
}

func (s server) overview(w *reply, r *http.Request) error {
	q := queryOf(r)
	period := time.Duration(max(q.number("withinMs", time.Hour.Milliseconds()), 1)) * time.Millisecond
	filter := gateway.PrincipalOf(r.Context()).Restrict(bus.SessionFilter{Route: q.text("route"), Labels: q.labels()})
	if q.err != nil {
		return q.err
	}
	scale, bars := scaleFor(period)
	filter.Since = time.Now().Truncate(scale.bar).Add(-time.Duration(bars-1) * scale.bar)
	o := overview{
		Since: filter.Since.UnixMilli(), BarMs: scale.bar.Milliseconds(), Bars: make([]bar, bars),
		LatelyMs: latelyPeriod.Milliseconds(), By: cmp.Or(q.text("by"), control.ByRoute),
	}
	sources, err := s.gather(r.Context(), filter, scale.key, o.By)
	if err != nil {
		return err
	}
	o.fill(sources, scale)
	return w.send(o)
}

func (s server) gather(ctx context.Context, filter bus.SessionFilter, period, by string) (sources overviewSources, err error) {
	asking, ctx := errgroup.WithContext(ctx)
	sum := func(into *[]bus.UsageRow, filter bus.SessionFilter, by ...string) {
		asking.Go(func() (err error) {
			*into, err = s.client.Usage(ctx, bus.UsageQuery{Filter: filter, By: by})
			return err
		})
	}
	list := func(into *[]bus.Summary, filter bus.SessionFilter) {
		asking.Go(func() (err error) {
			*into, err = s.summaries(ctx, filter)
			return err
		})
	}
	lately, latest, waiting := filter, filter, filter
	lately.Since, latest.Limit = time.Now().Add(-latelyPeriod), sessionsPerPage
	waiting.Since, waiting.AwaitingApproval, waiting.Limit = time.Time{}, true, maxWaitingSessions
	sum(&sources.total, filter)
	sum(&sources.lately, lately)
	sum(&sources.byBar, filter, period)
	sum(&sources.byGroup, filter, by)
	sum(&sources.byBarAndGroup, filter, period, by)
	list(&sources.latest, latest)
	list(&sources.waiting, waiting)
	err = asking.Wait()
	return sources, err
}

func (o *overview) fill(sources overviewSources, scale scale) {
	o.Total, o.Lately, o.LabelKeys = sources.total[0].UsageFigures, sources.lately[0].UsageFigures, labelKeys(sources.latest)
	// A sub-agent that waits makes its parent wait too.
	o.Waiting = len(slices.DeleteFunc(sources.waiting, func(s bus.Summary) bool { return s.ParentToolCall != "" }))

	slices.SortStableFunc(sources.byGroup, func(a, b bus.UsageRow) int { return cmp.Compare(b.Attempts+b.Calls, a.Attempts+a.Calls) })
	o.Groups, o.MoreGroups = []group{}, max(len(sources.byGroup)-maxGroups, 0)
	for _, row := range sources.byGroup[:len(sources.byGroup)-o.MoreGroups] {
		o.Groups = append(o.Groups, group{row.UsageFigures, row.Keys[o.By]})
	}
	for _, row := range sources.byBar {
		if b := o.barOf(row, scale); b != nil {
			b.UsageFigures = row.UsageFigures
		}
	}
	for _, row := range sources.byBarAndGroup {
		value := row.Keys[o.By]
		i := slices.IndexFunc(o.Groups[:min(len(o.Groups), maxCharted)], func(g group) bool {
			return g.Value == value || g.Value != nil && value != nil && *g.Value == *value
		})
		if b := o.barOf(row, scale); b != nil && i >= 0 {
			b.Groups[i] = &row.UsageFigures
		}
	}
}

// barOf returns nil for a row that lies ahead, as another machine's clock may put it.
func (o *overview) barOf(row bus.UsageRow, scale scale) *bar {
	at, err := time.Parse(scale.layout, *row.Keys[scale.key])
	if i := (at.UnixMilli() - o.Since) / o.BarMs; err == nil && i >= 0 && i < int64(len(o.Bars)) {
		return &o.Bars[i]
	}
	return nil
}

// labelKeys returns the keys that most of the sessions have.
func labelKeys(sessions []bus.Summary) []string {
	uses := map[string]int{}
	for _, s := range sessions {
		for key := range s.Labels {
			uses[key]++
		}
		for _, label := range s.CallLabels {
			key, _, _ := strings.Cut(label, "=")
			uses[key]++
		}
	}
	keys := slices.SortedFunc(maps.Keys(uses), func(a, b string) int { return cmp.Or(uses[b]-uses[a], strings.Compare(a, b)) })
	keys = keys[:min(len(keys), maxLabelKeys)]
	slices.Sort(keys)
	return keys
}
