package journal

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// clockSlack is how far a writer's clock may be ahead of the server's.
const clockSlack = time.Hour

// Scan yields the records that a subject filter matches, in the stream's order, up
// to its end at the time of the call. It may leave out those older than since.
func (j *Journal) Scan(ctx context.Context, filter string, since time.Time) iter.Seq2[Record, error] {
	config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{filter}}
	if since.Unix() > int64(clockSlack/time.Second) {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, new(since.Add(-clockSlack))
	}
	return func(yield func(Record, error) bool) {
		var (
			writes    WholeWrites
			settleErr error
			wanted    = true
		)
		give := func(records []Record) bool {
			wanted = settleErr == nil && !slices.ContainsFunc(records, func(r Record) bool { return !yield(r, nil) })
			return wanted
		}
		settle := func() bool {
			var held []Record
			held, settleErr = writes.Settle(ctx, j)
			return give(held)
		}
		err := j.conn.Scan(ctx, j.names.Stream(), config, func(msg jetstream.Msg, meta *jetstream.MsgMetadata) bool {
			r := Record{Subject: msg.Subject(), Position: meta.Sequence.Stream, Header: msg.Headers(), Body: msg.Data()}
			if r.Foreign() {
				return true
			}
			if !writes.continuedBy(r) && !settle() {
				return false
			}
			return give(writes.Add(r))
		})
		if err == nil && wanted {
			settle()
		}
		if err = cmp.Or(err, settleErr); err != nil {
			yield(Record{}, fmt.Errorf("read %s: %w", filter, err))
		}
	}
}
