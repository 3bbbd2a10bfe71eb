package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	// ReplayKeep is how long a replay's stream keeps its events.
	ReplayKeep = 24 * time.Hour
	// HeaderReplay is on every replayed event, and tells one replay from another.
	HeaderReplay = "Llmbus-Replay"

	replaySuffix = "-replay"
	// An outlet gets this far ahead of the server's acknowledgements.
	outletMessages = 512
	outletBytes    = 4 << 20
	outletTimeout  = 30 * time.Second
)

// ErrBadPrefix marks a prefix that a replay may not publish to.
var ErrBadPrefix = errors.New("bad prefix")

var prefixSyntax = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// ReplayPrefix is where the namespace's events are replayed to by default.
func (n Names) ReplayPrefix() string { return string(n.Namespace) + replaySuffix }

// ReplayObjects is the expiring object store for the large data of replayed events, whatever their prefix.
func (n Names) ReplayObjects() string { return Names{events.Namespace(n.ReplayPrefix())}.Objects() }

// ReplayStream is the stream that a replay creates for a prefix.
func ReplayStream(prefix string) string { return strings.ReplaceAll(prefix, ".", "~") + "_replay" }

// Outlet publishes events under a prefix, in order, where no service acts on them. One goroutine may use it at a time.
type Outlet struct {
	Prefix, Stream string
	ID             string // in every message's HeaderReplay
	// First is the stream sequence of the first event, once Flush has returned. It is zero if there was none.
	First uint64

	names   Names
	js      jetstream.JetStream
	storage jetstream.StorageType
	limit   int // the most bytes in a body
	objects jetstream.ObjectStore
	unacked []jetstream.PubAckFuture
	bytes   int
}

// OpenOutlet prepares to replay events of the namespace to a prefix on any server with JetStream.
func OpenOutlet(ctx context.Context, nc *nats.Conn, names Names, prefix string) (*Outlet, error) {
	js, err := jetstream.New(nc, jetstream.WithPublishAsyncTimeout(outletTimeout))
	if err != nil {
		return nil, err
	}
	o := &Outlet{Prefix: prefix, ID: events.NewID(), names: names, js: js, limit: int(nc.MaxPayload()) - envelopeRoom/2}
	if err := o.refuseLive(ctx); err != nil {
		return nil, err
	}
	if log, err := js.Stream(ctx, names.Stream()); err == nil {
		o.storage = log.CachedInfo().Config.Storage
	}
	config := jetstream.StreamConfig{
		Name: ReplayStream(prefix), Description: "events that llmbus replayed", Subjects: []string{prefix + ".*.*"},
		MaxAge: ReplayKeep, Discard: jetstream.DiscardNew, Storage: o.storage,
		Metadata: map[string]string{replayOfKey: string(names.Namespace)},
	}
	if o.storage == jetstream.FileStorage {
		config.PersistMode = jetstream.AsyncPersistMode // a copy can be made again, so it needs no sync for each message
	}
	// A stream that already takes the subjects is used as it is: an earlier replay's, or the user's own.
	o.Stream, err = js.StreamNameBySubject(ctx, config.Subjects[0])
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		o.Stream = config.Name
		_, err = js.CreateStream(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("prepare a stream for %s: %w", config.Subjects[0], err)
	}
	return o, nil
}

// refuseLive keeps a replay off the subjects of every namespace: its source's, the default, and any on the target.
func (o *Outlet) refuseLive(ctx context.Context) error {
	if len(o.Prefix) > events.MaxIDLength || !prefixSyntax.MatchString(o.Prefix) || strings.HasPrefix(o.Prefix, "_") {
		return fmt.Errorf("%w %.140q: want a subject of up to %d of A-Z a-z 0-9 _ - and dots, such as %s", ErrBadPrefix, o.Prefix, events.MaxIDLength, o.names.ReplayPrefix())
	}
	first, _, _ := strings.Cut(o.Prefix, ".")
	candidates := []string{first}
	// A namespace's side subjects begin with its name and a suffix that no namespace may have.
	if dash := strings.LastIndexByte(first, '-'); dash > 0 && first[dash:] != replaySuffix && events.Namespace("n"+first[dash:]).Validate() != nil {
		candidates = append(candidates, first[:dash])
	}
	for _, candidate := range candidates {
		namespace := Names{events.Namespace(candidate)}
		live := namespace == o.names || namespace.Namespace == events.DefaultNamespace
		if !live {
			stream, err := openStream(ctx, o.js, namespace)
			if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
				return err
			}
			live = err == nil && stream.CachedInfo().Config.Metadata[formatKey] != ""
		}
		if live {
			return fmt.Errorf("%w %q: it belongs to namespace %s, and a replay never goes into a live one", ErrBadPrefix, o.Prefix, candidate)
		}
	}
	return nil
}

// Publish sends an event without waiting for the server. v.Raw holds its data.
// body, if not nil, is the event as it was stored, and goes out unchanged if the server takes that much.
func (o *Outlet) Publish(ctx context.Context, v events.Envelope, body []byte, finish llm.FinishKind) (err error) {
	if body == nil && len(v.Raw) > min(o.limit, stockMaxPayload)-envelopeRoom/2 || len(body) > o.limit {
		v.DataRef, body = refScheme+o.names.ReplayObjects()+"/"+v.Session+"/"+events.NewID(), nil
	}
	if v.DataRef != "" {
		err = o.putObject(ctx, v)
	}
	if body == nil && err == nil {
		body, err = v.Marshal(o.names.Namespace)
	}
	if err == nil {
		err = o.await(ctx, outletMessages, outletBytes)
	}
	if err != nil {
		return err
	}
	header := nats.Header{"Content-Type": contentType, HeaderType: {string(v.Type)}, HeaderReplay: {o.ID}}
	if finish != "" {
		header.Set(HeaderFinish, string(finish))
	}
	msg := &nats.Msg{Subject: events.Namespace(o.Prefix).Subject(v.Session, v.Type.Kind()), Header: header, Data: body}
	ack, err := o.js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(0)) // a resend could overtake
	if err == nil {
		o.unacked, o.bytes = append(o.unacked, ack), o.bytes+len(body)
	}
	return err
}

func (o *Outlet) putObject(ctx context.Context, v events.Envelope) (err error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	if o.objects == nil {
		bucket := o.names.ReplayObjects()
		if o.objects, err = o.js.ObjectStore(ctx, bucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			o.objects, err = o.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, TTL: ReplayKeep + time.Hour, Storage: o.storage})
		}
	}
	if err == nil {
		_, name, _ := strings.Cut(v.DataRef, "/")
		chunkSize := uint32(min(o.limit, stockMaxPayload-envelopeRoom))
		_, err = o.objects.Put(ctx, jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}}, bytes.NewReader(v.Raw))
	}
	if err != nil {
		return fmt.Errorf("store large data in %s: %w", o.names.ReplayObjects(), err)
	}
	return nil
}

// Flush returns once the stream holds all that was published.
func (o *Outlet) Flush(ctx context.Context) error { return o.await(ctx, 0, 0) }

// Close releases the outlet. What it published stays.
func (o *Outlet) Close() { o.js.CleanupPublisher() }

func (o *Outlet) await(ctx context.Context, messages, size int) error {
	for len(o.unacked) > messages || o.bytes > size {
		select {
		case ack := <-o.unacked[0].Ok():
			o.First = cmp.Or(o.First, ack.Sequence)
		case err := <-o.unacked[0].Err():
			return fmt.Errorf("publish to stream %s: %w", o.Stream, err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		o.bytes -= len(o.unacked[0].Msg().Data)
		o.unacked[0], o.unacked = nil, o.unacked[1:]
	}
	return nil
}
