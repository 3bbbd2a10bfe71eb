package gateway

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/sessionlog"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// eventsKeepAlive has no blank line. Once a stream has had an id, some SSE
// readers take every blank line for an event, and fail on its empty data.
const eventsKeepAlive = ": keep-alive\n"

// feed sends a session's events, each as its line of the session file, with its seq as the id.
type feed struct {
	out   *response
	next  int64 // the first seq to send; events.NoSeq, the header's, for all
	lines []byte
	sent  bool
}

func (g *gateway) sessionEvents(w http.ResponseWriter, r *http.Request) {
	f := feed{out: g.respond(w)}
	session, err := g.client.Session(r.PathValue("id"), nil)
	var follow bool
	if err == nil {
		f.next, follow, err = readFeedOptions(r)
	}
	if err != nil {
		g.refuse(w, r, err)
		return
	}
	// A follower has no end to wait for, and resumes elsewhere.
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(g.draining, cancel)()
	defer f.out.close()
	defer f.out.reserved.Release()
	ctx = journal.WithReservation(ctx, &f.out.reserved)

	position, err := f.sendStored(ctx, g.j, session.ID())
	switch {
	case err != nil:
	case follow && position != 0:
		f.out.keepAlive(g.KeepAlive, eventsKeepAlive)
		err = f.sendLive(ctx, g.j, session.ID(), position)
	case f.sent:
		f.out.close()
		err = f.out.flush()
	default:
		w.WriteHeader(http.StatusNoContent) // which tells an EventSource not to reconnect
	}
	switch {
	case err == nil:
	case g.draining.Err() != nil:
		f.out.fail(dialect.Anthropic{}, errStopping)
	default:
		f.out.fail(dialect.Anthropic{}, err) // its errors are named events, which no reader can take for the log's
	}
}

func readFeedOptions(r *http.Request) (next int64, follow bool, err error) {
	query := r.URL.Query()
	if follow, err = strconv.ParseBool(cmp.Or(query.Get("follow"), "true")); err != nil {
		return 0, false, dialect.Refusal(http.StatusBadRequest, "follow: want true or false")
	}
	follow = follow && r.Method != http.MethodHead
	last := cmp.Or(r.Header.Get("Last-Event-Id"), query.Get("after"))
	if last == "" {
		return events.NoSeq, follow, nil
	}
	seq, err := strconv.ParseInt(last, 10, 63)
	if err != nil || seq < events.NoSeq {
		return 0, false, dialect.Refusal(http.StatusBadRequest, "Last-Event-ID or after is %.40q: want the seq of an event", last)
	}
	return seq + 1, follow, nil
}

// sendStored sends the log as it stands. It returns the position of the last event, or 0 if the stream no longer has the session.
func (f *feed) sendStored(ctx context.Context, j *journal.Journal, session string) (position uint64, err error) {
	log, err := sessionlog.Open(ctx, j, session)
	if err != nil {
		return 0, err
	}
	for e, err := range log.Events(ctx) {
		if err == nil {
			err = f.send(e, true)
		}
		if err != nil {
			return 0, err
		}
	}
	return log.Last, nil
}

func (f *feed) sendLive(ctx context.Context, j *journal.Journal, session string, after uint64) error {
	if err := f.out.flush(); err != nil {
		return err
	}
	for e, err := range sessionlog.Follow(ctx, j, session, after) {
		if err == nil && e.Seq == events.NoSeq { // a tombstone, or the header of a new session under the same id
			break
		}
		if err == nil {
			err = f.send(e.Event, e.More)
		}
		if err != nil {
			return err
		}
	}
	return f.out.flush()
}

// send adds an event, and flushes unless more are at hand.
func (f *feed) send(e events.Event, more bool) (err error) {
	buffer := f.out.buffer()
	if e.Seq >= f.next || e.Seq != events.NoSeq && e.NextSeq() > f.next {
		if f.lines, err = events.AppendLines(f.lines[:0], e); err != nil {
			return err
		}
		seq := e.Seq
		for line := range bytes.Lines(f.lines) {
			if seq >= f.next {
				*buffer = strconv.AppendInt(append(*buffer, "id: "...), seq, 10)
				*buffer = append(append(append(*buffer, "\ndata: "...), line...), '\n')
				f.sent = true
			}
			seq++
		}
		if cap(f.lines) > maxPooledBytes {
			f.lines = nil
		}
	}
	if more && len(*buffer) < flushBytes {
		return nil
	}
	return f.out.flush()
}
