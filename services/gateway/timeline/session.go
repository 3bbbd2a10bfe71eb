package timeline

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
)

const (
	callsPerPage = 25
	// How much of each block of text is sent, and how much once the reader has opened its call or watched it arrive.
	excerptBytes, openedBytes = 8 << 10, 1 << 20
)

// sessionFrame is a page of a session's calls as it stands. The browser never gets a chunk, however many there are.
type sessionFrame struct {
	// Analysis has only the page's calls from the index From on.
	explain.Analysis
	From      int  `json:"from"`
	Page      int  `json:"page"`
	PerPage   int  `json:"perPage"`
	CallCount int  `json:"callCount"`
	Ended     int  `json:"ended"`   // how many of the calls
	Slowest   int  `json:"slowest"` // the index of the call that took longest
	HasRuns   bool `json:"hasRuns"`
	Archived  bool `json:"archived"`
}

// pageFold analyzes a session, and quotes the calls of one page.
type pageFold struct {
	explain.Analyzer
	hasRuns bool
}

func newPageFold(page int) *pageFold {
	return &pageFold{Analyzer: explain.Analyzer{Quote: func(call int) int {
		if call/callsPerPage != page {
			return 0
		}
		return openedBytes
	}}}
}

func (f *pageFold) Add(e events.Event) {
	f.Analyzer.Add(e)
	f.hasRuns = f.hasRuns || e.Type() == events.TypeRunStarted
}

// session answers with the page that has the call which the address names, or else with the page that it names.
func (s server) session(w *reply, r *http.Request, session *bus.Session) error {
	q := queryOf(r)
	opened := q.numbers("open")
	page := q.number("call", q.number("page", q.number("open", 0)/callsPerPage)*callsPerPage) / callsPerPage
	from, watched := q.number("from", 0), q.number("watched", -1)
	if q.err != nil {
		return q.err
	}
	frame := sessionFrame{Page: int(page), PerPage: callsPerPage}
	err := s.pages.view(r.Context(), session.ID(), frame.Page, func(f *pageFold, archived bool) {
		frame.Analysis, frame.HasRuns, frame.Archived = f.Analysis(time.Now()), f.hasRuns, archived
	})
	if err != nil {
		return err
	}
	frame.keepPage(int(from))
	if watched < 0 {
		watched = int64(frame.Ended)
	}
	for i := range frame.Calls {
		if index := int64(frame.From + i); !slices.Contains(opened, index) {
			shorten(&frame.Calls[i], index >= watched)
		}
	}
	return w.send(frame)
}

// keepPage counts the calls, and then drops all but the page's from an index on.
func (f *sessionFrame) keepPage(from int) {
	all := f.Calls
	for i := range all {
		if all[i].TotalMs > all[f.Slowest].TotalMs {
			f.Slowest = i
		}
		if all[i].State != explain.Running {
			f.Ended++
		}
		all[i].Before = withoutExcerpts(all[i].Before)
	}
	first := f.Page * callsPerPage
	f.CallCount, f.From, f.After = len(all), min(max(from, first), first+callsPerPage), withoutExcerpts(f.After)
	f.Calls = all[min(f.From, len(all)):min(first+callsPerPage, len(all))]
}

// withoutExcerpts leaves out a run's arguments and results, which the calls on either side show.
func withoutExcerpts(gap *explain.Gap) *explain.Gap {
	if gap == nil || gap.ToolCalls == nil {
		return gap
	}
	bare := *gap
	bare.ToolCalls = slices.Clone(gap.ToolCalls)
	for i := range bare.ToolCalls {
		bare.ToolCalls[i].Input, bare.ToolCalls[i].Output = nil, nil
	}
	return &bare
}

// shorten cuts a call's text to excerptBytes. It copies what it changes, which is the analyzer's.
func shorten(call *explain.Call, wholeReply bool) {
	call.Input = shortened(call.Input)
	if wholeReply {
		return
	}
	call.Attempts = slices.Clone(call.Attempts)
	for i := range call.Attempts {
		call.Attempts[i].Output = shortened(call.Attempts[i].Output)
	}
}

func shortened(excerpts []explain.Excerpt) []explain.Excerpt {
	excerpts = slices.Clone(excerpts)
	for i, x := range excerpts {
		if len(x.Text) > excerptBytes {
			excerpts[i].Text, excerpts[i].Cut = strings.ToValidUTF8(x.Text[:excerptBytes], ""), true
		}
	}
	return excerpts
}
