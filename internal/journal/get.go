package journal

import (
	"context"
	"fmt"
	"iter"
	"strconv"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxReaders bounds reads of stored messages, which hold up the stream's writes.
const maxReaders = 8

// query is JetStream's request for one stored message.
type query struct {
	Position uint64 `json:"seq,omitempty"`
	LastOn   string `json:"last_by_subj,omitempty"`
	NextOn   string `json:"next_by_subj,omitempty"` // from Position on
}

// LastOn returns the newest message that a subject filter matches, or the zero Record.
func (j *Journal) LastOn(ctx context.Context, filter string) (Record, error) {
	return j.get(ctx, query{LastOn: filter})
}

// NextOn returns the first message after a position that a subject filter matches, or the zero Record.
func (j *Journal) NextOn(ctx context.Context, filter string, after uint64) (Record, error) {
	return j.get(ctx, query{Position: after + 1, NextOn: filter})
}

// Messages yields every message after a position that a subject filter matches, foreign ones too, with a request for each.
func (j *Journal) Messages(ctx context.Context, filter string, after uint64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for position := after; ; {
			next, err := j.NextOn(ctx, filter, position)
			if err == nil && next.Position == 0 {
				return
			}
			if !yield(next, err) || err != nil {
				return
			}
			position = next.Position
		}
	}
}

// get returns one message, or the zero Record if there is none.
func (j *Journal) get(ctx context.Context, q query) (Record, error) {
	select {
	case j.readers <- struct{}{}:
		defer func() { <-j.readers }()
	case <-ctx.Done():
		return Record{}, context.Cause(ctx)
	}
	if j.remote && j.stream.CachedInfo().Config.AllowDirect {
		return j.getRemote(ctx, q)
	}
	return j.getFromLeader(ctx, q)
}

// getRemote is get across a leaf link. The leader answers in base64, which for a message above the inline
// limit (from format 1, or foreign) exceeds max_payload and drops the link. A direct get is not encoded, but
// may come from a replica that is behind. So it goes first, and the leader is asked only about what is newer.
func (j *Journal) getRemote(ctx context.Context, q query) (Record, error) {
	r, err := j.request(ctx, "DIRECT.GET.", q, parseDirect)
	if err != nil || r.Position != 0 && q.LastOn == "" {
		return r, err
	}
	if r.Position != 0 {
		newer, err := j.getFromLeader(ctx, query{Position: r.Position + 1, NextOn: q.LastOn})
		if err != nil || newer.Position == 0 {
			return r, err
		}
	}
	return j.getFromLeader(ctx, q)
}

// getFromLeader makes the request itself, since nats.go's call would ask any replica, and decodes several times slower.
func (j *Journal) getFromLeader(ctx context.Context, q query) (Record, error) {
	return j.request(ctx, "STREAM.MSG.GET.", q, parseStored)
}

func (j *Journal) request(ctx context.Context, api string, q query, parse func(*nats.Msg) (Record, error)) (r Record, err error) {
	body, _ := json.Marshal(q) // strings and numbers only
	err = j.conn.RetryRequest(ctx, func(ctx context.Context) error {
		reply, err := j.conn.RequestWithContext(ctx, j.conn.API(api+j.names.Stream()), body)
		if err == nil {
			r, err = parse(reply)
		}
		return err
	})
	return r, err
}

// parseDirect returns the zero Record for any status, such as 404: the leader then decides.
func parseDirect(reply *nats.Msg) (Record, error) {
	// The server adds these after the stored headers, which may have the same names.
	subjects, sequences := reply.Header.Values(jetstream.SubjectHeader), reply.Header.Values(jetstream.SequenceHeader)
	if len(subjects) == 0 || len(sequences) == 0 {
		return Record{}, nil
	}
	position, err := strconv.ParseUint(sequences[len(sequences)-1], 10, 64)
	return Record{Subject: subjects[len(subjects)-1], Position: position, Header: reply.Header, Body: reply.Data}, err
}

func parseStored(reply *nats.Msg) (Record, error) {
	var got struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Subject  string `json:"subject"`
			Position uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Body     []byte `json:"data"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply.Data, &got); {
	case err != nil:
		return Record{}, fmt.Errorf("read a stored message: %w", err)
	case got.Error == nil:
	case got.Error.ErrorCode == jetstream.JSErrCodeMessageNotFound:
		return Record{}, nil
	default:
		return Record{}, got.Error
	}
	m := got.Message
	header, _ := nats.DecodeHeadersMsg(m.Header) // with none, or broken ones, the record is foreign
	return Record{Subject: m.Subject, Position: m.Position, Header: header, Body: m.Body}, nil
}
