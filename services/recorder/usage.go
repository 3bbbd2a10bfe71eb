package recorder

import (
	"context"
	"errors"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// A result that takes several pages is kept for a while, so that they agree with each other.
	maxResultsKept = 8
	resultLife     = time.Minute
	// The JSON of a group, less its values and codes, takes at most this many bytes, as does the number beside a code.
	groupBytes = 512
	countBytes = 24
)

// usageServer answers queries for usage, without the recorder's lock.
type usageServer struct {
	*recorder
	results *lru.Cache[string, []control.UsageGroup]
}

func newUsageServer(r *recorder) usageServer {
	results, _ := lru.New[string, []control.UsageGroup](maxResultsKept) // fails only for a size below 1
	return usageServer{r, results}
}

func (s usageServer) sum(ctx context.Context, q control.UsageRequest) (control.UsageReply, error) {
	groups, err := s.groups(ctx, q)
	if err != nil {
		return control.UsageReply{}, err
	}
	rest := groups[min(max(q.Offset, 0), len(groups)):]
	reply := control.UsageReply{Archive: s.id, Groups: rest[:fitting(rest, s.j.InlineLimit())], Result: q.Result}
	switch {
	case len(reply.Groups) == len(rest):
		s.results.Remove(q.Result)
		reply.Result = ""
	case q.Result == "":
		name := events.NewID()
		s.results.Add(name, groups)
		time.AfterFunc(resultLife, func() { s.results.Remove(name) })
		reply.Result = name
	}
	return reply, nil
}

func (s usageServer) groups(ctx context.Context, q control.UsageRequest) ([]control.UsageGroup, error) {
	if q.Result != "" {
		if groups, ok := s.results.Get(q.Result); ok {
			return groups, nil
		}
		return nil, errors.New("the rest of this usage is no longer kept: ask again")
	}
	if err := q.Query.Validate(); err != nil {
		return nil, err
	}
	_ = s.catchUp(ctx, listWait) // sums that are a little behind beat none
	s.mu.Lock()
	entries := slices.Clone(s.index.byAge)
	s.mu.Unlock()
	return sumUsage(entries, q.Query, time.Now().UnixMilli()), nil
}

// fitting returns how many of the groups go in a message, and at least one.
func fitting(groups []control.UsageGroup, room int) int {
	const escaped = 6 // JSON takes up to six bytes for one of text
	for i := range groups {
		g := &groups[i]
		room -= groupBytes
		for _, value := range g.Values {
			if value != nil {
				room -= escaped * len(*value)
			}
		}
		for code := range g.Figures.Failures {
			room -= countBytes + escaped*len(code)
		}
		for code := range g.Figures.AttemptFailures {
			room -= countBytes + escaped*len(code)
		}
		if room < 0 {
			return max(i, 1)
		}
	}
	return len(groups)
}
