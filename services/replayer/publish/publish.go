// Package publish re-streams recorded events onto subjects of their own, where no service acts on them.
package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/input"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// Options narrow, pace and direct a replay. The zero value replays everything at once.
type Options struct {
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
	// TargetDomain is the JetStream domain to publish in. With no Target, the default is the client's own.
	TargetDomain string `json:"-"`
	// Started, if set, is called once the stream exists, before the first event goes out.
	Started func(Result) `json:"-"`
}

// Result says where a replay's events are. The stream keeps them for 24 hours.
type Result struct {
	ID      string `json:"id"`      // in the Llmbus-Replay header of each
	Subject string `json:"subject"` // a filter that matches them
	Stream  string `json:"stream"`
	// FirstSequence is where in the stream they begin, after those of earlier replays.
	FirstSequence uint64 `json:"firstSequence,omitempty"`
	Events        int    `json:"events"`
	// WithoutPruned says that no recorder was running to supply pruned sessions, if there are any.
	WithoutPruned bool `json:"withoutPruned,omitempty"`
}

// OrOwnServer directs a replay that names no target to the journal's server.
func OrOwnServer(opts Options, j *journal.Journal) Options {
	if opts.Target == nil {
		opts.Target, opts.TargetDomain = j.Conn().Conn, cmp.Or(opts.TargetDomain, j.Conn().Domain)
	}
	return opts
}

// FromStream replays a session, or the events that a subject filter matches. It returns once the target stream holds them all.
func FromStream(ctx context.Context, j *journal.Journal, source string, opts Options) (Result, error) {
	r := &replay{Options: OrOwnServer(opts, j), names: j.Names()}
	return r.run(ctx, func() error { return r.fromStream(ctx, j, source) })
}

// FromFile replays a session file or a DeepSeek Harness log to opts.Target. Nothing of a damaged file is published.
func FromFile(ctx context.Context, names topology.Names, path string, opts Options) (Result, error) {
	r := &replay{Options: opts, names: names}
	return r.run(ctx, func() error { return r.fromFile(ctx, path) })
}

type replay struct {
	Options
	names     topology.Names
	publisher *publisher // nil until the source has proved readable
	result    Result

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
	return errors.Join(r.names.Validate(), natsconn.ValidateDomain(r.TargetDomain), events.Labels(r.Labels).Validate())
}

func (r *replay) run(ctx context.Context, publishAll func() error) (Result, error) {
	if err := r.validate(); err != nil {
		return Result{}, input.Invalid(err)
	}
	err := publishAll()
	if err == nil {
		err = r.open(ctx)
	}
	if r.publisher != nil {
		defer r.publisher.Close()
		err = cmp.Or(err, r.publisher.Flush(ctx))
		r.result.FirstSequence = r.publisher.First
	}
	return r.result, err
}

func (r *replay) open(ctx context.Context) (err error) {
	if r.publisher != nil {
		return nil
	}
	r.publisher, err = openPublisher(ctx, r.Target, r.TargetDomain, r.names, cmp.Or(r.To, r.names.ReplayPrefix()))
	if err != nil {
		return err
	}
	r.result.ID, r.result.Subject, r.result.Stream = r.publisher.ID, r.publisher.Prefix+".*.*", r.publisher.Stream
	if r.Started != nil {
		r.Started(r.result)
	}
	return nil
}

func (r *replay) inPeriod(at time.Time) bool {
	// An event's time is rounded down to the millisecond.
	return !at.Before(r.Since.Truncate(time.Millisecond)) && (r.Until.IsZero() || !at.IsZero() && !at.After(r.Until))
}

func (r *replay) publish(ctx context.Context, it item) error {
	err := cmp.Or(context.Cause(ctx), r.open(ctx))
	if err == nil {
		err = r.pace(ctx, it.Time)
	}
	if err == nil {
		err = r.publisher.Publish(ctx, it.Envelope, it.body, it.finish)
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
		return backoff.Sleep(ctx, wait)
	}
	return nil
}
