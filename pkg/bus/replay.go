package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/journal"
)

// ReplayOptions narrow, pace and direct a replay. The zero value replays everything at once.
type ReplayOptions struct {
	// Since and Until pick the events of that period, both ends included.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Labels pick the calls that have them all, as their own or their session's.
	// A call comes with its input, and with its session's header.
	Labels map[string]string `json:"labels,omitempty"`
	// To is the prefix of the subjects, <To>.<session>.<kind>. The default is
	// <namespace>-replay. A live namespace is refused.
	To string `json:"to,omitempty"`
	// Speed is a multiple of the recorded pace. Zero means no waiting.
	Speed float64 `json:"speed,omitempty"`

	// Target is the server to publish on. The default is the client's own.
	Target *nats.Conn `json:"-"`
	// Started, if set, is called once the stream exists, before the first event goes out.
	Started func(Replayed) `json:"-"`
}

// Replayed says where a replay's events are. The stream keeps them for 24 hours.
type Replayed struct {
	ID      string `json:"id"`      // in the Llmbus-Replay header of each
	Subject string `json:"subject"` // a filter that matches them
	Stream  string `json:"stream"`
	// FirstSequence is where in the stream they begin, after those of earlier replays.
	FirstSequence uint64 `json:"firstSequence,omitempty"`
	Events        int    `json:"events"`
	// WithoutPruned says that no recorder was running to supply pruned sessions, if there are any.
	WithoutPruned bool `json:"withoutPruned,omitempty"`
}

// Replay publishes stored events again, unchanged and in order, and returns
// once the target stream holds them all. source is a session, or a subject
// filter such as "llmbus.*.retry". It calls no provider and changes no session.
func (c *Client) Replay(ctx context.Context, source string, opts ReplayOptions) (Replayed, error) {
	opts.Target = cmp.Or(opts.Target, c.j.Conn())
	r := &replay{ReplayOptions: opts, names: c.j.Names()}
	return r.run(ctx, func() error { return r.fromBus(ctx, c, source) })
}

// ReplayFile is Replay for a session file or a DeepSeek Harness log. Nothing of a damaged file is published.
func (c *Client) ReplayFile(ctx context.Context, path string, opts ReplayOptions) (Replayed, error) {
	opts.Target = cmp.Or(opts.Target, c.j.Conn())
	return ReplayFile(ctx, c.j.Names().Namespace, path, opts)
}

// ReplayFile is [Client.ReplayFile] with no bus but opts.Target, where the namespace need not exist.
func ReplayFile(ctx context.Context, namespace events.Namespace, path string, opts ReplayOptions) (Replayed, error) {
	r := &replay{ReplayOptions: opts, names: journal.Names{Namespace: cmp.Or(namespace, events.DefaultNamespace)}}
	return r.run(ctx, func() error { return r.fromFile(ctx, path) })
}

// DecodeReplayed is [Client.Decode] for a replayed event on a server that has no llmbus.
func DecodeReplayed(ctx context.Context, js jetstream.JetStream, body []byte) (events.Event, error) {
	return journal.DecodeReplayed(ctx, js, body)
}

type replay struct {
	ReplayOptions
	names  journal.Names
	outlet *journal.Outlet // nil until the source has proved readable
	result Replayed

	origin, began time.Time // of the first event that has a time: when it was recorded, and replayed
}

func (r *replay) validate() error {
	switch {
	case !(r.Speed >= 0) || math.IsInf(r.Speed, 0):
		return fmt.Errorf("bad speed %v: want a multiple of the recorded pace, or 0 for no waiting", r.Speed)
	case !r.Until.IsZero() && r.Until.Before(r.Since):
		return errors.New("until comes before since")
	case r.Target == nil:
		return errors.New("a replay needs a target server")
	}
	return errors.Join(r.names.Validate(), events.Labels(r.Labels).Validate())
}

func (r *replay) run(ctx context.Context, publishAll func() error) (Replayed, error) {
	if err := r.validate(); err != nil {
		return Replayed{}, invalid(err)
	}
	err := publishAll()
	if err == nil {
		err = r.open(ctx)
	}
	if r.outlet != nil {
		defer r.outlet.Close()
		err = cmp.Or(err, r.outlet.Flush(ctx))
		r.result.FirstSequence = r.outlet.First
	}
	return r.result, err
}

func (r *replay) open(ctx context.Context) (err error) {
	if r.outlet != nil {
		return nil
	}
	r.outlet, err = journal.OpenOutlet(ctx, r.Target, r.names, cmp.Or(r.To, r.names.ReplayPrefix()))
	if errors.Is(err, journal.ErrBadPrefix) {
		return invalid(err)
	} else if err != nil {
		return err
	}
	r.result.ID, r.result.Subject, r.result.Stream = r.outlet.ID, r.outlet.Prefix+".*.*", r.outlet.Stream
	if r.Started != nil {
		r.Started(r.result)
	}
	return nil
}

func (r *replay) inPeriod(at time.Time) bool {
	// An event's time is rounded down to the millisecond.
	return !at.Before(r.Since.Truncate(time.Millisecond)) && (r.Until.IsZero() || !at.IsZero() && !at.After(r.Until))
}

func (r *replay) publish(ctx context.Context, it replayItem) error {
	err := cmp.Or(context.Cause(ctx), r.open(ctx))
	if err == nil {
		err = r.pace(ctx, it.Time)
	}
	if err == nil {
		err = r.outlet.Publish(ctx, it.Envelope, it.body, it.finish)
	}
	if err == nil {
		r.result.Events++
	}
	return err
}

// pace waits until an event is due. It counts from the first, so that delays do not add up.
func (r *replay) pace(ctx context.Context, at time.Time) error {
	if r.Speed == 0 || at.IsZero() {
		return nil
	}
	if r.origin.IsZero() {
		r.origin, r.began = at, time.Now()
	}
	due := time.Duration(min(max(float64(at.Sub(r.origin)), 0)/r.Speed, math.MaxInt64/2))
	if wait := due - time.Since(r.began); wait > 0 {
		return journal.Sleep(ctx, wait)
	}
	return nil
}
