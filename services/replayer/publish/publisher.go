package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// maxAge is how long a replay's stream keeps its events.
	maxAge = 24 * time.Hour
	// headerReplay is on every replayed event, and tells one replay from another.
	headerReplay = "Llmbus-Replay"

	// A publisher gets this far ahead of the server's acknowledgements.
	windowMessages = 512
	windowBytes    = 4 << 20
	ackTimeout     = 30 * time.Second
)

var prefixSyntax = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// publisher publishes events under a prefix, in order, where no service acts on them. One goroutine may use it at a time.
type publisher struct {
	Prefix, Stream string
	ID             string // in every message's headerReplay
	// First is the stream sequence of the first event, once Flush has returned. It is zero if there was none.
	First uint64

	names     topology.Names
	conn      *natsconn.Conn
	storage   jetstream.StorageType
	hasBucket bool
	unacked   []jetstream.PubAckFuture
	bytes     int
}

// openPublisher prepares to replay events of the namespace to a prefix on any server with JetStream.
func openPublisher(ctx context.Context, nc *nats.Conn, domain string, names topology.Names, prefix string) (*publisher, error) {
	conn, err := natsconn.NewAnyVersion(nc, domain, jetstream.WithPublishAsyncTimeout(ackTimeout))
	if err != nil {
		return nil, err
	}
	p := &publisher{Prefix: prefix, ID: events.NewID(), names: names, conn: conn}
	if err := p.refuseLive(ctx); err != nil {
		return nil, err
	}
	if log, err := conn.JS.Stream(ctx, names.Stream()); err == nil {
		p.storage = log.CachedInfo().Config.Storage
	}
	config := jetstream.StreamConfig{
		Name: topology.ReplayStream(prefix), Description: "events that llmbus replayed", Subjects: []string{prefix + ".*.*"},
		MaxAge: maxAge, Discard: jetstream.DiscardNew, Storage: p.storage,
		Metadata: map[string]string{topology.ReplayOfKey: string(names.Namespace)},
	}
	// A stream that already takes the subjects is used as it is: an earlier replay's, or the user's own.
	p.Stream, err = conn.JS.StreamNameBySubject(ctx, config.Subjects[0])
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		p.Stream = config.Name
		err = topology.CreateForReplay(ctx, conn, p.storage, func(replicas int, maxBytes int64) error {
			config.Replicas, config.MaxBytes, config.PersistMode = replicas, maxBytes, jetstream.DefaultPersistMode
			if p.storage == jetstream.FileStorage && replicas == 1 {
				config.PersistMode = jetstream.AsyncPersistMode // a copy can be made again, so it needs no fsync for each message
			}
			_, err := conn.JS.CreateStream(ctx, config)
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("prepare a stream for %s: %w", config.Subjects[0], err)
	}
	return p, nil
}

// refuseLive keeps a replay off the subjects of every namespace: its source's, the default, and any on the target.
func (p *publisher) refuseLive(ctx context.Context) error {
	if len(p.Prefix) > events.MaxIDLength || !prefixSyntax.MatchString(p.Prefix) || strings.HasPrefix(p.Prefix, "_") {
		return input.Invalid(fmt.Errorf("bad prefix %.140q: want a subject of up to %d of A-Z a-z 0-9 _ - and dots, such as %s", p.Prefix, events.MaxIDLength, p.names.ReplayPrefix()))
	}
	first, _, _ := strings.Cut(p.Prefix, ".")
	candidates := []string{first}
	// A namespace's side subjects begin with its name and a suffix that no namespace may have.
	if dash := strings.LastIndexByte(first, '-'); dash > 0 && first[dash:] != topology.ReplaySuffix && events.Namespace("n"+first[dash:]).Validate() != nil {
		candidates = append(candidates, first[:dash])
	}
	for _, candidate := range candidates {
		namespace := topology.NamesOf(events.Namespace(candidate))
		live := namespace == p.names || namespace.Namespace == events.DefaultNamespace
		if !live {
			stream, err := p.conn.JS.Stream(ctx, namespace.Stream())
			if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return err
			}
			live = err == nil && stream.CachedInfo().Config.Metadata[topology.FormatKey] != ""
		}
		if live {
			return input.Invalid(fmt.Errorf("bad prefix %q: it belongs to namespace %s, and a replay never goes into a live one", p.Prefix, candidate))
		}
	}
	return nil
}

// Publish sends an event without waiting for the server. v.Raw holds its data.
// body, if not nil, is the event as it was stored, and goes out unchanged if the server takes that much.
func (p *publisher) Publish(ctx context.Context, v events.Envelope, body []byte, finish llm.FinishKind) (err error) {
	if body == nil && len(v.Raw) > p.conn.Base64Limit() || len(body) > int(p.conn.MaxPayload())-natsconn.EnvelopeBytes/2 {
		v.DataRef, body = journal.RefScheme+p.names.ReplayObjects()+"/"+v.Session+"/"+events.NewID(), nil
	}
	if v.DataRef != "" {
		err = p.putObject(ctx, v)
	}
	if body == nil && err == nil {
		body, err = v.Marshal(p.names.Namespace)
	}
	if err == nil {
		err = p.await(ctx, windowMessages, windowBytes)
	}
	if err != nil {
		return err
	}
	header := nats.Header{"Content-Type": {events.ContentType}, journal.HeaderType: {string(v.Type)}, headerReplay: {p.ID}}
	if finish != "" {
		header.Set(journal.HeaderFinish, string(finish))
	}
	msg := &nats.Msg{Subject: events.Namespace(p.Prefix).Subject(v.Session, v.Kind()), Header: header, Data: body}
	ack, err := p.conn.JS.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0)) // a resend could overtake
	if err == nil {
		p.unacked, p.bytes = append(p.unacked, ack), p.bytes+len(body)
	}
	return err
}

func (p *publisher) putObject(ctx context.Context, v events.Envelope) (err error) {
	ctx, cancel := context.WithTimeout(ctx, journal.ObjectTimeout)
	defer cancel()
	if !p.hasBucket {
		err = p.createBucket(ctx)
		p.hasBucket = err == nil
	}
	if err == nil {
		_, name, _ := strings.Cut(v.DataRef, "/")
		_, err = p.conn.PutObject(ctx, p.names.ReplayObjects(), name, v.Raw)
	}
	if err != nil {
		return fmt.Errorf("store large data in %s: %w", p.names.ReplayObjects(), err)
	}
	return nil
}

func (p *publisher) createBucket(ctx context.Context) error {
	config := jetstream.ObjectStoreConfig{Bucket: p.names.ReplayObjects(), TTL: maxAge + time.Hour, Storage: p.storage}
	if _, err := p.conn.JS.ObjectStore(ctx, config.Bucket); !errors.Is(err, jetstream.ErrBucketNotFound) {
		return err
	}
	return topology.CreateForReplay(ctx, p.conn, p.storage, func(replicas int, maxBytes int64) error {
		config.Replicas, config.MaxBytes = replicas, maxBytes
		_, err := p.conn.JS.CreateObjectStore(ctx, config)
		return err
	})
}

// Flush returns once the stream holds all that was published.
func (p *publisher) Flush(ctx context.Context) error { return p.await(ctx, 0, 0) }

// Close releases the publisher. What it published stays.
func (p *publisher) Close() { p.conn.JS.CleanupPublisher() }

func (p *publisher) await(ctx context.Context, messages, size int) error {
	for len(p.unacked) > messages || p.bytes > size {
		select {
		case ack := <-p.unacked[0].Ok():
			p.First = cmp.Or(p.First, ack.Sequence)
		case err := <-p.unacked[0].Err():
			return fmt.Errorf("publish to stream %s: %w", p.Stream, err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		p.bytes -= len(p.unacked[0].Msg().Data)
		p.unacked[0], p.unacked = nil, p.unacked[1:]
	}
	return nil
}
