package timeline_test

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is the whole pipeline, with the page.
type world struct {
	*rig.Rig
	t           *testing.T
	ctx         context.Context
	provider    *mock.Server
	client      *bus.Client
	url, token  string
	stopGateway func()
}

func start(t *testing.T, token string, script ...mock.Step) *world {
	t.Helper()
	w := &world{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, ctx: t.Context(), provider: mock.Start(t, script...), token: token}
	var p host.Pipeline
	p.Caller.Routes = rig.Routes(t, fmt.Sprintf("routes:\n  main: {dialect: openai-chat, baseURL: %q, model: mock-1}", w.provider.URL+"/v1"))
	p.Caller.Drain, p.Recorder.Dir = time.Millisecond, t.TempDir()
	w.Run(p, "recorder", "retrier", "assembler", "caller")
	w.serve("127.0.0.1:0")
	w.client = w.Client()
	return w
}

func (w *world) serve(address string) {
	listener, err := net.Listen("tcp", address)
	w.Must(err)
	p := host.Pipeline{Timeline: true}
	// A stream that waited for the drain would hang its test.
	p.Gateway.Listener, p.Gateway.Token, p.Gateway.Drain = listener, w.token, time.Hour
	w.url, w.stopGateway = "http://"+listener.Addr().String(), w.Run(p, "gateway")
}

func (w *world) session(id string, labels events.Labels) *bus.Session {
	session, err := w.client.Session(id, labels)
	w.Must(err)
	return session
}

func (w *world) ask(id string, req bus.Request) bus.Outcome {
	w.t.Helper()
	outcome, err := w.session(id, nil).Ask(w.ctx, req)
	w.Must(err)
	return outcome
}

// write appends events with no service's help.
func (w *world) write(j *journal.Journal, id string, data ...events.Data) {
	w.t.Helper()
	_, err := j.Update(w.ctx, id, func(*events.State) ([]events.Event, error) { return journal.Data(data...), nil })
	w.Must(err)
}

func header(id string, labels events.Labels) *events.Header {
	return &events.Header{Version: events.FormatVersion, ID: id, CreatedAt: time.Now().UnixMilli(), Labels: labels}
}
