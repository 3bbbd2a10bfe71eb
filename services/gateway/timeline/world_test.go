package timeline_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/clients"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/live"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// world is the whole pipeline, with the page.
type world struct {
	*rig.Rig
	t        testing.TB
	ctx      context.Context
	provider *mock.Server
	client   *bus.Client
	// url is a gateway with no token. guarded takes the administrator's, or that of the client red or blue, which is its name.
	url, guarded string
}

const adminToken = "sécret"

func start(t testing.TB) *world { return startWith(t, "", func(*rig.Store) {}) }

// startWith adds to the configuration, and lets fill store what no service has a part in.
func startWith(t testing.TB, config string, fill func(*rig.Store)) *world {
	t.Helper()
	w := &world{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, ctx: t.Context(), provider: mock.Start(t, mock.Success)}
	w.client = w.Client()
	data := t.TempDir()
	fill(&rig.Store{Rig: w.Rig, T: t, Ctx: w.ctx, Bus: w.client, Data: data})
	var p host.Pipeline
	p.Caller.Routes = rig.Routes(t, config+fmt.Sprintf(`
defaultRoute: main
routes:
  main: {dialect: openai-chat, baseURL: "%s/v1", model: mock-1, price: {input: 300, output: 1500}}
  other: {dialect: anthropic, baseURL: %[1]q, model: mock-2, price: {input: 1, output: 5}}`, w.provider.URL))
	p.Caller.Drain, p.Recorder.Dir = time.Millisecond, data
	w.Run(p, "recorder", "retrier", "assembler", "caller")
	teams, err := clients.NewTable([]clients.Client{{Name: "red", Token: "red", Labels: events.Labels{"customer": "acme"}}, {Name: "blue", Token: "blue"}}, adminToken)
	w.Must(err)
	w.url, w.guarded = w.serve(gateway.Config{}), w.serve(gateway.Config{Token: adminToken, Clients: live.New(teams)})
	return w
}

// in returns the world as a subtest uses it.
func (w world) in(t *testing.T) *world {
	w.t, w.ctx = t, rig.Context(t)
	return &w
}

func (w *world) Must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) serve(config gateway.Config) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.Must(err)
	config.Listener, config.Drain = listener, time.Second
	w.Run(host.Pipeline{Timeline: true, FirstCall: "llmbus call --data /srv/llmbus Hello", Gateway: config}, "gateway")
	return "http://" + listener.Addr().String()
}

// script gives the next answers of the route main.
func (w *world) script(steps ...mock.Step) { w.provider.Script("mock-1", steps...) }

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
func (w *world) write(id string, data ...events.Data) {
	w.t.Helper()
	w.writeAt(time.Now(), id, data...)
}

func (w *world) writeAt(at time.Time, id string, data ...events.Data) {
	w.t.Helper()
	log := journal.Data(data...)
	for i := range log {
		log[i].Time = at
	}
	_, err := rig.JournalOf(w.client).Update(w.ctx, id, func(*events.State) ([]events.Event, error) { return log, nil })
	w.Must(err)
}

func header(id string, labels events.Labels) *events.Header {
	return &events.Header{Version: events.FormatVersion, ID: id, CreatedAt: time.Now().UnixMilli(), Labels: labels}
}

// talk makes that many calls in a session.
func (w *world) talk(id string, calls int) {
	w.t.Helper()
	for i := range calls {
		w.script(mock.Success)
		w.ask(id, bus.Prompt(fmt.Sprint("prompt ", i+1)))
	}
}

func (w *world) send(id string, req bus.Request) *bus.Call {
	w.t.Helper()
	call, err := w.session(id, nil).Send(w.ctx, req)
	w.Must(err)
	return call
}

// own begins a session that belongs to a client.
func (w *world) own(client, id string) {
	w.t.Helper()
	h := header(id, nil)
	h.Client = client
	w.write(id, h)
}

// run starts an agent's run, and returns a function that waits for its answer.
func (w *world) run(agent bus.Agent, id, prompt string) (answer func() string) {
	ctx, cancel := context.WithCancel(w.ctx)
	session := w.session(id, nil)
	var (
		running sync.WaitGroup
		outcome bus.Outcome
		err     error
	)
	running.Go(func() { outcome, err = agent.Run(ctx, session, bus.Prompt(prompt)) })
	w.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return func() string {
		w.t.Helper()
		running.Wait()
		w.Must(err)
		return outcome.Message.Text()
	}
}

// tool returns its result once the gate, if it has one, is closed.
func tool(name, result string, gate <-chan struct{}) bus.Tool {
	return bus.Tool{
		Tool: llm.Tool{Name: name, Parameters: json.RawMessage(`{"type":"object"}`)},
		Run: func(ctx context.Context, _ json.RawMessage) (string, error) {
			if gate != nil {
				select {
				case <-gate:
				case <-ctx.Done():
				}
			}
			return result, ctx.Err()
		},
	}
}

// refunds is an agent whose one tool needs approval.
func refunds() bus.Agent {
	refund := tool("refund", "refunded", nil)
	refund.Approval = true
	return bus.Agent{Name: "billing", Tools: []bus.Tool{refund}}
}

func picture() []byte {
	canvas := image.NewGray(image.Rect(0, 0, 160, 60))
	for i := range canvas.Pix {
		canvas.Pix[i] = uint8(60 + i%160)
	}
	var file bytes.Buffer
	_ = png.Encode(&file, canvas) // into memory
	return file.Bytes()
}
