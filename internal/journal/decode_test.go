package journal_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

var samples = []events.Data{
	&events.Header{Version: events.FormatVersion, ID: "s"}, &events.Pruned{}, new(events.UserMessage(llm.User(llm.Text("never")))),
	&events.ToolResult{}, &events.HistoryReplace{}, &events.Request{}, &events.Attempt{},
	&events.Run{Chunks: []llm.Chunk{{Type: llm.ChunkTextDelta}}}, &events.RequestError{}, &events.Retry{}, &events.RetryStarted{},
	&events.Message{}, &events.Failed{}, &events.Custom{Type: "note", Data: []byte("1")},
}

func TestAMessageThatDisagreesWithItselfStopsNoServiceAndNoSession(t *testing.T) {
	t.Parallel()
	p := newPipeline(t)
	live := p.tail("s")
	p.ask("first")
	own, err := p.j.Stream().CreateConsumer(rig.Context(t), jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy})
	p.Must(err)
	seq, lastEvent := p.end()
	position := lastEvent
	store := func(d events.Data, spoil func(*nats.Msg)) {
		t.Helper()
		msg := p.message(position, events.Event{Seq: seq, Data: d})
		spoil(msg)
		ack, err := p.j.Conn().JS.PublishMsg(rig.Context(t), msg)
		p.Must(err)
		position = ack.Sequence
		delivered, err := own.Next()
		p.Must(err)
		if _, err := bus.On(p.j).DecodeMsg(rig.Context(t), delivered); !errors.Is(err, bus.ErrForeign) {
			t.Errorf("%v %s: a consumer got %v", msg.Header, msg.Data, err)
		}
	}
	for _, body := range samples {
		for _, claimed := range samples {
			if claimed != body {
				store(body, func(msg *nats.Msg) {
					msg.Subject = p.Namespace.Subject("s", claimed.EventType().Kind())
					msg.Header.Set("Llmbus-Type", string(claimed.EventType()))
				})
			}
		}
	}
	prompt, run := samples[2], samples[7]
	store(prompt, func(msg *nats.Msg) { msg.Data = []byte("{") })
	store(prompt, func(msg *nats.Msg) {
		msg.Data = bytes.Replace(msg.Data, []byte(`"subject":"s"`), []byte(`"subject":"other"`), 1)
	})
	store(prompt, func(msg *nats.Msg) { msg.Header.Set("Llmbus-Previous", "0") })
	store(prompt, func(msg *nats.Msg) { msg.Header.Set("Llmbus-Request", "1") })
	store(run, func(msg *nats.Msg) { msg.Header.Set("Llmbus-Finish", "stop") })

	p.ask("second")
	p.wantEverywhere(live, "first", "second")
}

func TestAnEventWithAWrongSeqStopsNoSession(t *testing.T) {
	t.Parallel()
	p := newPipeline(t)
	p.ask("first")
	seq, position := p.end()
	_, err := p.j.Conn().JS.PublishMsg(rig.Context(t), p.message(position, events.Event{Seq: seq + 7, Data: samples[2]}))
	p.Must(err)
	p.ask("second")
	p.wantEverywhere(p.tail("s"), "first", "second")
}

// Whatever is stored, a reader gets an error or an event that is what its subject and headers say, and that the fold survives.
func FuzzDecode(f *testing.F) {
	for _, body := range samples {
		envelope, _ := events.Seal(events.Event{Session: "s", Data: body})
		text, _ := envelope.Marshal(events.DefaultNamespace)
		for _, claimed := range []events.Data{body, samples[9]} {
			t := claimed.EventType()
			f.Add(events.DefaultNamespace.Subject("s", t.Kind()), string(t), "1", "", "", text)
			f.Add(events.DefaultNamespace.Subject("s", t.Kind()), string(t), "0", "1", "stop", text)
			f.Add(events.DefaultNamespace.Subject("s", t.Kind()), string(t), "-", "1", "", text)
		}
	}
	j := rig.New(f, topology.Storage{InMemory: true}).Journal()
	f.Fuzz(func(t *testing.T, subject, claimed, previous, request, finish string, body []byte) {
		r := journal.Record{Subject: subject, Position: 9, Body: body, Header: nats.Header{
			"Llmbus-Type": {claimed}, "Llmbus-Previous": {previous}, "Llmbus-Request": {request}, "Llmbus-Finish": {finish},
			jetstream.ExpectedLastSubjSeqSubjHeader: {"llmbus.s.*"},
		}}
		e, err := j.Decode(t.Context(), r)
		if err != nil {
			if !errors.Is(err, journal.ErrForeign) && !errors.Is(err, journal.ErrUnreadable) {
				t.Fatalf("a service would try again for ever: %v", err)
			}
			return
		}
		session, kind := events.SplitSubject(subject)
		run, isRun := e.Data.(*events.Run)
		if string(e.Type()) != claimed || e.Session != session || e.Type().Kind() != kind || (finish != "") != (isRun && run.Finish() != nil) {
			t.Fatalf("%+v passed with the headers %v on %s", e, r.Header, subject)
		}
		for _, call := range []*events.Call{nil, {Request: &events.Request{}, Attempt: &events.Attempt{}, Phase: events.Streaming}} {
			state := events.State{Header: &events.Header{}, Next: e.Seq, Call: call}
			if err := state.Apply(e); err != nil && !errors.Is(err, events.ErrBreach) && !errors.Is(err, events.ErrOutOfOrder) {
				t.Fatal(err)
			}
		}
	})
}
