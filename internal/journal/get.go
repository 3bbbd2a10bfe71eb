package journal

import (
	"context"
	"fmt"
	"iter"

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

// get asks the stream's leader for one message. It returns the zero Record if
// there is none. The client library's own call would ask any replica if an
// operator allowed direct gets, and decodes the reply several times slower.
func (j *Journal) get(ctx context.Context, q query) (r Record, err error) {
	select {
	case j.readers <- struct{}{}:
		defer func() { <-j.readers }()
	case <-ctx.Done():
		return r, context.Cause(ctx)
	}
	request, _ := json.Marshal(q) // strings and numbers only
	err = j.conn.RetryRequest(ctx, func(ctx context.Context) error {
		reply, err := j.conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+j.names.Stream(), request)
		if err == nil {
			r, err = readStored(reply.Data)
		}
		return err
	})
	return r, err
}

func readStored(reply []byte) (Record, error) {
	var got struct {
		Error   *jetstream.APIError `json:"error"`
		Message struct {
			Subject  string `json:"subject"`
			Position uint64 `json:"seq"`
			Header   []byte `json:"hdrs"`
			Body     []byte `json:"data"`
		} `json:"message"`
	}
	switch err := json.Unmarshal(reply, &got); {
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
