package bus

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer/publish"
)

type (
	// ReplayOptions narrow, pace and direct a replay. The zero value replays everything at once.
	ReplayOptions = publish.Options
	// Replayed says where a replay's events are. The stream keeps them for 24 hours.
	Replayed = publish.Result
)

// Replay publishes stored events again, unchanged and in order, and returns
// once the target stream holds them all. source is a session, or a subject
// filter such as "llmbus.*.retry". It calls no provider and changes no session.
func (c *Client) Replay(ctx context.Context, source string, opts ReplayOptions) (Replayed, error) {
	return publish.FromStream(ctx, c.j, source, opts)
}

// ReplayFile is Replay for a session file or a DeepSeek Harness log. Nothing of a damaged file is published.
func (c *Client) ReplayFile(ctx context.Context, path string, opts ReplayOptions) (Replayed, error) {
	return publish.FromFile(ctx, c.j.Names(), path, publish.OrOwnServer(opts, c.j))
}

// ReplayFile is [Client.ReplayFile] with no bus but opts.Target, where the namespace need not exist.
func ReplayFile(ctx context.Context, namespace events.Namespace, path string, opts ReplayOptions) (Replayed, error) {
	return publish.FromFile(ctx, topology.NamesOf(namespace), path, opts)
}

// DecodeReplayed is [Client.Decode] for a replayed event on a server that has no llmbus.
func DecodeReplayed(ctx context.Context, js jetstream.JetStream, body []byte) (events.Event, error) {
	return publish.Decode(ctx, js, body)
}
