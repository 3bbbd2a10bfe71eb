package books

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
)

// budgetsKey is where callers note the budgets in force, for those who read the books.
const budgetsKey = "budgets"

// store reads and writes the stream of the books.
type store struct {
	j      *journal.Journal
	stream jetstream.Stream
}

func openStore(ctx context.Context, j *journal.Journal) (*store, error) {
	stream, err := j.Conn().OpenStream(ctx, j.Names().Books())
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		err = fmt.Errorf("%w: run `llmbus provision`", err)
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", j.Names().Books(), err)
	}
	return &store{j, stream}, nil
}

// read decodes what a key holds, and returns its stream sequence, or 0 if it holds nothing.
func (s *store) read(ctx context.Context, key string, into any) (sequence uint64, err error) {
	err = s.j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		msg, err := s.stream.GetLastMsgForSubject(ctx, s.j.Names().Account(key))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		sequence = msg.Sequence
		return json.Unmarshal(msg.Data, into)
	})
	return sequence, err
}

// each visits the record of every key that a filter matches.
func (s *store) each(ctx context.Context, filter string, visit func(key string, r *record)) error {
	names := s.j.Names()
	unseen, err := s.j.Conn().CountSubjects(ctx, names.Books(), names.Account(filter))
	if err != nil || len(unseen) == 0 {
		return err
	}
	var unreadable error
	config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{names.Account(filter)}}
	err = s.j.Conn().Scan(ctx, names.Books(), config, func(msg jetstream.Msg, _ *jetstream.MsgMetadata) bool {
		var r record
		unreadable = json.Unmarshal(msg.Data(), &r)
		visit(strings.TrimPrefix(msg.Subject(), names.Account("")), &r)
		delete(unseen, msg.Subject())
		return unreadable == nil
	})
	if err = cmp.Or(err, unreadable); err != nil {
		return err
	}
	for subject := range unseen { // replaced since the scan began, and so past its end
		var r record
		key := strings.TrimPrefix(subject, names.Account(""))
		if _, err := s.read(ctx, key, &r); err != nil {
			return err
		}
		visit(key, &r)
	}
	return nil
}

// write replaces records, all or none, on the condition that each is still at its sequence. Its errors include journal.ErrConflict.
func (s *store) write(ctx context.Context, keys []string, records map[string]*cached) error {
	msgs := make([]*nats.Msg, len(keys))
	for i, key := range keys {
		data, err := json.Marshal(records[key].record)
		if err != nil {
			return err
		}
		condition := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(records[key].sequence, 10)}}
		msgs[i] = &nats.Msg{Subject: s.j.Names().Account(key), Header: condition, Data: data}
	}
	ctx, cancel := context.WithTimeout(ctx, natsconn.ReplyTimeout)
	defer cancel()
	last, err := s.j.PublishBatch(ctx, msgs)
	for i, key := range keys {
		records[key].sequence = last - uint64(len(keys)-1-i)
	}
	return err
}

// Announce notes the budgets in force. It writes nothing if they are the same as before.
func Announce(ctx context.Context, j *journal.Journal, budgets []Budget) error {
	s, err := openStore(ctx, j)
	if err != nil {
		return err
	}
	var stored json.RawMessage = []byte("[]")
	if _, err := s.read(ctx, budgetsKey, &stored); err != nil {
		return err
	}
	data, err := json.Marshal(append([]Budget{}, budgets...))
	if err != nil || string(data) == string(stored) {
		return err
	}
	return j.Conn().RetryRequest(ctx, func(ctx context.Context) error {
		_, err := j.Conn().JS.Publish(ctx, j.Names().Account(budgetsKey), data)
		return err
	})
}
