package publish

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

// Decode returns the event in a replayed message. Large data comes from
// the replay's own object store, so the server needs no namespace.
func Decode(ctx context.Context, js jetstream.JetStream, body []byte) (events.Event, error) {
	v, err := events.ParseEnvelope(body)
	if err == nil && v.DataRef != "" {
		v.Raw, err = fetchReplayed(ctx, js, v)
	}
	if err != nil {
		return events.Event{}, err
	}
	return v.Open()
}

func fetchReplayed(ctx context.Context, js jetstream.JetStream, v events.Envelope) ([]byte, error) {
	bucket, name, _ := strings.Cut(strings.TrimPrefix(v.DataRef, journal.RefScheme), "/")
	namespace, ok := strings.CutSuffix(bucket, topology.Names{}.Objects())
	if !ok || !strings.HasPrefix(name, v.Session+"/") {
		return nil, fmt.Errorf("dataref %.200q is not an object of session %s", v.DataRef, v.Session)
	}
	ctx, cancel := context.WithTimeout(ctx, journal.ObjectTimeout)
	defer cancel()
	store, err := js.ObjectStore(ctx, topology.NamesOf(events.Namespace(strings.TrimSuffix(namespace, topology.ReplaySuffix))).ReplayObjects())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", v.DataRef, err)
	}
	return store.GetBytes(ctx, name)
}
