package timeline

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/explain"
	"github.com/llmbus/llmbus/services/gateway"
)

const (
	callsPerPage = 25
	// How much of each block of text is sent, and how much for the one call that the reader has opened.
	excerptBytes, openedBytes = 8 << 10, 1 << 20

	frameInterval = 200 * time.Millisecond
	// keepAlive keeps a proxy from closing the stream of a quiet session.
	keepAlive = gateway.DefaultKeepAlive
)

// frame is one line of a session's stream. The browser never gets a chunk, however many there are.
type frame struct {
	// Analysis has only the page's calls that may have changed, which begin at index From.
	explain.Analysis
	From      int `json:"from"`
	CallCount int `json:"callCount"`
	PerPage   int `json:"perPage"`
	Slowest   int `json:"slowest"` // the index of the call that took longest
	// Archived says that the session is now only a file, so no frame follows.
	Archived bool `json:"archived"`
}

// view is one page of a session's calls.
type view struct {
	analyzer  explain.Analyzer
	next, end int // the calls from next up to end have yet to be sent as ended
	archived  bool
}

func newView(page, opened int) *view {
	first := page * callsPerPage
	v := &view{next: first, end: first + callsPerPage}
	v.analyzer.Quote = func(call int) int {
		switch {
		case call < first || call >= v.end:
			return 0
		case call == opened:
			return openedBytes
		default:
			return excerptBytes
		}
	}
	return v
}

func (v *view) frame() (f frame, running bool) {
	f = frame{Analysis: v.analyzer.Analysis(time.Now()), From: v.next, PerPage: callsPerPage, Archived: v.archived}
	all := f.Calls
	for i := range all {
		if all[i].TotalMs > all[f.Slowest].TotalMs {
			f.Slowest = i
		}
	}
	f.CallCount, f.Calls = len(all), all[min(v.next, len(all)):min(v.end, len(all))]
	ended := len(all)
	running = ended > 0 && all[ended-1].State == explain.Running
	if running {
		ended--
	}
	v.next = min(max(v.next, ended), v.end)
	return f, running
}

// follow streams a session's analysis as it stands, and again whenever that changes.
func (s server) follow(w *reply, r *http.Request, session *bus.Session) error {
	page, errPage := number(r, "page", 0)
	opened, errOpened := number(r, "open", -1)
	if err := errors.Join(errPage, errOpened); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(r.Context())
	defer stop()
	defer context.AfterFunc(s.serving, stop)()

	v := newView(int(page), int(opened))
	log, err := sessionlog.Open(ctx, s.j, session.ID())
	if err != nil {
		return err
	}
	for e, err := range log.Events(ctx) {
		if err != nil {
			return err
		}
		v.analyzer.Add(e)
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no")

	var following sync.WaitGroup
	defer following.Wait()
	defer stop()
	arrived := make(chan events.Event)
	v.archived = log.Last == 0
	if !v.archived {
		following.Go(func() {
			defer close(arrived)
			s.relay(ctx, session.ID(), log.Last, arrived)
		})
	}
	return v.stream(w, arrived)
}

// stream sends frames until arrived is closed.
func (v *view) stream(w *reply, arrived <-chan events.Event) error {
	ticker := time.NewTicker(frameInterval)
	defer ticker.Stop()
	for {
		f, changing := v.frame()
		if err := w.send(f); err != nil || v.archived {
			return err
		}
		for sentAt, due := time.Now(), false; !due; {
			select {
			case e, open := <-arrived:
				if !open {
					return nil
				}
				v.analyzer.Add(e)
				changing = true
			case <-ticker.C:
				due = changing || time.Since(sentAt) > keepAlive
			}
		}
	}
}

// relay ends on an error, and when the session is pruned or deleted. The page then asks again, and learns the cause.
func (s server) relay(ctx context.Context, session string, after uint64, to chan<- events.Event) {
	for e, err := range sessionlog.Follow(ctx, s.j, session, after) {
		if err != nil || e.Seq == events.NoSeq {
			return
		}
		select {
		case to <- e.Event:
		case <-ctx.Done():
			return
		}
	}
}
