package timeline

import (
	"bytes"
	"net/http"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	linesPerPage = 200
	lineBytes    = 2 << 10
)

// line is the beginning of one line of the recording.
type line struct {
	Seq   int64       `json:"seq"`
	Type  events.Type `json:"type"`
	Text  string      `json:"text"`
	Bytes int         `json:"bytes"` // of the whole line
	Cut   bool        `json:"cut"`
}

type linePage struct {
	Lines []line `json:"lines"`
	Next  int64  `json:"next,omitempty"` // the seq at which the next page begins
}

// lines answers with a page of the recording, from a seq on.
func lines(w *reply, r *http.Request, session *bus.Session) error {
	q := queryOf(r)
	from, withChunks := q.number("from", events.NoSeq), q.Has("chunks")
	if q.err != nil {
		return q.err
	}
	page := linePage{Lines: []line{}}
	var text []byte
	for e, err := range session.Events(r.Context()) {
		if err != nil {
			return err
		}
		if e.Type() == events.TypeChunk && !withChunks || e.NextSeq() <= from {
			continue
		}
		if text, err = events.AppendLines(text[:0], e); err != nil {
			return err
		}
		if page.add(e, text, from) {
			break
		}
	}
	return w.send(page)
}

// add takes an event's lines, of which a run has one for each chunk, and reports whether the page is full.
func (p *linePage) add(e events.Event, text []byte, from int64) (full bool) {
	seq := e.Seq
	for whole := range bytes.Lines(text) {
		if len(p.Lines) == linesPerPage {
			p.Next = seq
			return true
		}
		whole = bytes.TrimSpace(whole)
		if seq >= from {
			shown := bytes.ToValidUTF8(whole[:min(len(whole), lineBytes)], nil)
			p.Lines = append(p.Lines, line{seq, e.Type(), string(shown), len(whole), len(whole) > lineBytes})
		}
		seq++
	}
	return false
}

// recording answers with the bytes of an export, which for a long session it reads far sooner.
func recording(w *reply, r *http.Request, session *bus.Session) error {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("Content-Disposition", `attachment; filename="`+session.ID()+`.jsonl"`) // an id needs no escaping
	return events.WriteLog(w, session.Events(r.Context()))
}
