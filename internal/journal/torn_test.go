package journal_test

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/backoff"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/recorder"
)

// pipeline is every service, in a process of its own, on a provider that always answers.
type pipeline struct {
	*rig.Rig
	t        *testing.T
	j        *journal.Journal // the client's
	session  *bus.Session
	provider *mock.Server
	data     string
}

func newPipeline(t *testing.T) *pipeline {
	p := &pipeline{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, data: t.TempDir()}
	p.provider = mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Say("fine")}, RepeatLast: true})
	services := host.Pipeline{Recorder: recorder.Config{Dir: p.data}}
	services.Caller.Routes = rig.Routes(t, `routes: {main: {dialect: openai-chat, model: m, baseURL: "`+p.provider.URL+`"}}`)
	p.Run(services)
	p.j = p.Journal()
	var err error
	p.session, err = bus.On(p.j).Session("s", nil)
	p.Must(err)
	return p
}

func (p *pipeline) ask(prompt string) {
	p.t.Helper()
	_, err := p.session.Ask(rig.Context(p.t), bus.Prompt(prompt))
	p.Must(err)
}

// message is what an append to session s would send after the message at a position.
func (p *pipeline) message(after uint64, e events.Event) *nats.Msg {
	e.Session = "s"
	envelope, err := events.Seal(e)
	p.Must(err)
	body, err := envelope.Marshal(p.Namespace)
	p.Must(err)
	previous := strconv.FormatUint(after, 10)
	return &nats.Msg{Subject: p.Namespace.Subject("s", e.Type().Kind()), Data: body, Header: nats.Header{
		"Llmbus-Type": {string(e.Type())}, "Llmbus-Previous": {previous},
		jetstream.ExpectedLastSubjSeqHeader: {previous}, jetstream.ExpectedLastSubjSeqSubjHeader: {"llmbus.s.*"},
	}}
}

// end returns the session's next seq, and the position of the stream's last message.
func (p *pipeline) end() (next int64, position uint64) {
	p.Must(p.j.View(rig.Context(p.t), "s", func(s *events.State) { next = s.Next }))
	position, err := p.j.LastPosition(rig.Context(p.t))
	p.Must(err)
	return next, position
}

// wantEverywhere checks that every kind of reader has the same valid log, with just these prompts.
func (p *pipeline) wantEverywhere(live func() (events.Event, error), prompts ...string) {
	p.t.Helper()
	ctx := rig.Context(p.t)
	stored, err := rig.Lines(ctx, p.Journal(), "s")
	p.Must(err)
	p.Must(events.Verify(events.ReadFile(bytes.NewReader(stored))).Err())
	var followed []byte
	for len(followed) < len(stored) {
		e, err := live()
		p.Must(err)
		followed, _ = events.AppendLines(followed, e)
	}
	var file []byte
	for len(file) < len(stored) && backoff.Sleep(ctx, 5*time.Millisecond) == nil {
		file, err = rig.Unpacked(recorder.Path(p.data, p.Namespace, "s"))
	}
	if err != nil || !bytes.Equal(file, stored) || !bytes.Equal(followed, stored) {
		p.t.Errorf("the stream has\n%s\nthe file (%v)\n%s\nand a follower\n%s", stored, err, file, followed)
	}
	history, err := p.session.History(ctx)
	p.Must(err)
	var asked []string
	for _, m := range history {
		if m.Role == llm.RoleUser {
			asked = append(asked, m.Text())
		}
	}
	requests := p.provider.Requests()
	if !slices.Equal(asked, prompts) || len(requests) != len(prompts) || bytes.Contains(requests[len(requests)-1].Body, []byte("never")) {
		p.t.Errorf("the history has %q after %d requests, want %q", asked, len(requests), prompts)
	}
}

// tail follows from now on.
func (p *pipeline) tail(source string) func() (events.Event, error) {
	type arrival struct {
		events.Event
		err error
	}
	arrived, done := make(chan arrival, 1000), make(chan struct{})
	ctx := rig.Context(p.t)
	go func() {
		defer close(done)
		for e, err := range bus.On(p.j).Tail(ctx, source) {
			arrived <- arrival{e, err}
		}
	}()
	p.t.Cleanup(func() { <-done })
	return func() (events.Event, error) {
		a := <-arrived
		return a.Event, a.err
	}
}

func TestATornWriteIsNoPartOfTheLogForAnyReader(t *testing.T) {
	t.Parallel()
	for _, earlier := range [][]string{nil, {"first"}} {
		for kept := 1; kept <= 3; kept++ {
			t.Run(strconv.Itoa(len(earlier))+" calls before, "+strconv.Itoa(kept)+" messages kept", func(t *testing.T) {
				t.Parallel()
				p := newPipeline(t)
				live := p.tail("s")
				for _, prompt := range earlier {
					p.ask(prompt)
				}
				seq, position := p.end()
				var write []events.Event
				if len(earlier) == 0 {
					write = append(write, events.Event{Seq: events.NoSeq, Data: &events.Header{Version: events.FormatVersion, ID: "s"}})
				}
				for ; len(write) < kept; seq++ {
					write = append(write, events.Event{Seq: seq, Data: new(events.UserMessage(llm.User(llm.Text("never acknowledged"))))})
				}
				// The server stores these as a whole batch, but their headers say that the write goes on.
				var msgs []*nats.Msg
				for i, e := range write {
					msg := p.message(position, e)
					if i > 0 {
						msg.Header = nats.Header{"Llmbus-Type": msg.Header["Llmbus-Type"], "Llmbus-Previous": {"-"}}
					}
					msg.Header.Set("Llmbus-More", "1")
					msgs = append(msgs, msg)
				}
				p.Must(p.j.AppendBeside(rig.Context(t), msgs...))

				p.ask("second")
				p.wantEverywhere(live, append(earlier, "second")...)
				for r, err := range p.j.Scan(rig.Context(t), "llmbus.*.input", time.Time{}) {
					if err != nil || bytes.Contains(r.Body, []byte("never")) {
						t.Errorf("a scan gave %s, %v", r.Body, err)
					}
				}
			})
		}
	}
}
