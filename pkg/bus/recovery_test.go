package bus_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestWithNoCallerTheClientSaysSo(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "")
	session := w.Bus.NewSession(nil)
	for _, id := range []string{"", "c1"} {
		req := bus.Prompt("hi")
		req.ID = id
		if _, err := session.Ask(rig.Context(t), req); !errors.Is(err, bus.ErrNotRunning) || !strings.Contains(err.Error(), "caller") {
			t.Errorf("id %q: err = %v", id, err)
		}
	}
	if _, err := session.Current(rig.Context(t)); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("a refused call left something behind: %v", err)
	}
}

func TestAFollowerIsToldOfAMissingAssembler(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.Say("late"))
	w.Start("caller")
	call := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	if _, err := call.Wait(rig.Context(t)); !errors.Is(err, bus.ErrNotRunning) || !strings.Contains(err.Error(), "assembler") {
		t.Fatalf("err = %v", err)
	}
	w.Start("assembler")
	rig.WantText(t, call, "late", 1)
}

func TestForeignMessagesStopNothing(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Running(t, "", mock.Say("first"), mock.Say("second answer").WithGate(gate), mock.Say("third"))
	session, err := w.Bus.Session("s1", nil)
	w.Must(err)
	j := w.Journal()
	var copies [][]byte
	litter := func() {
		for _, subject := range []string{"llmbus.s1.input", "llmbus.s1.chunk", "llmbus.s1.retry", "llmbus.s1.outcome", "llmbus.s1.other", "llmbus-stop.s1"} {
			for _, body := range append([][]byte{nil, []byte("not json"), []byte(`{"specversion":"1.0"}`)}, copies...) {
				_, err := j.Conn().JS.Publish(rig.Context(t), subject, body)
				w.Must(err)
			}
		}
	}
	litter()
	rig.Ask(t, session, "one")
	for r, err := range j.Records(rig.Context(t), "s1", 0) {
		w.Must(err)
		copies = append(copies, r.Body)
	}
	call := rig.Send(t, session, bus.Prompt("two"))
	rig.Until(t, call, bus.Streamed)
	litter()
	close(gate)
	rig.WantText(t, call, "second answer", 1)
	litter()
	cold, err := w.Client().Session("s1", nil)
	w.Must(err)
	if outcome := rig.Ask(t, cold, "three"); outcome.Turn != 3 || len(rig.DataOf[*events.Message](rig.LogOf(t, cold))) != 3 {
		t.Errorf("outcome = %+v", outcome)
	}
}

func TestNamespacesAreApartAndAConsumerGetsOneOutcomePerCall(t *testing.T) {
	t.Parallel()
	a := rig.Running(t, rig.QuickRetries, mock.PartialEOF, mock.Say("from a"), mock.AuthError, mock.Say("last"))
	b := &rig.World{Rig: a.In("staging", topology.Storage{}), Provider: mock.Start(t, mock.Say("from b")), Stop: map[string]func(){}}
	b.Pipeline.Caller.Routes = rig.Routes(t, "routes:\n"+rig.MockRoute("main", b.Provider, ""))
	b.Bus = b.Client()
	b.Start()

	inA, _ := a.Bus.Session("same", map[string]string{"team": "x"})
	inB, _ := b.Bus.Session("same", nil)
	rig.WantText(t, rig.Send(t, inA, bus.Prompt("hi")), "from a", 2)
	if outcome := rig.WantText(t, rig.Send(t, inB, bus.Prompt("hi")), "from b", 1); outcome.Turn != 1 {
		t.Errorf("turn = %d in the other namespace", outcome.Turn)
	}
	rig.WantFailure(t, rig.Send(t, inA, bus.Prompt("again")), llm.CodeAuth, 1)
	labelled := bus.Prompt("more")
	labelled.Labels = map[string]string{"customer": "acme"}
	rig.WantText(t, rig.Send(t, inA, labelled), "last", 1)

	js, err := jetstream.New(a.Conn())
	a.Must(err)
	stream, err := js.StreamNameBySubject(rig.Context(t), "llmbus.*.outcome")
	a.Must(err)
	consumer, err := js.CreateConsumer(rig.Context(t), stream, jetstream.ConsumerConfig{FilterSubject: "llmbus.*.outcome"})
	a.Must(err)
	batch, err := consumer.FetchNoWait(10)
	a.Must(err)
	var got []events.Event
	for msg := range batch.Messages() {
		e, err := a.Bus.Decode(rig.Context(t), msg.Data())
		a.Must(err)
		if got = append(got, e); msg.Headers().Get("Content-Type") != "application/cloudevents+json" {
			t.Errorf("headers = %v", msg.Headers())
		}
	}
	if len(got) != 3 || rig.TypesOf(got) != "assistant/message llm/failed assistant/message" {
		t.Fatalf("%d outcomes: %s", len(got), rig.TypesOf(got))
	}
	if last := got[2].Data.(*events.Message); last.Labels["team"] != "x" || last.Labels["customer"] != "acme" || last.Usage == nil || last.Route != "main" {
		t.Errorf("an outcome must stand alone: %+v", last.AttemptEnd)
	}
}

func TestAFollowerThatStopsReadingMissesNothing(t *testing.T) {
	t.Parallel()
	reply := strings.Repeat("0123456789", 600_000)
	w := rig.Running(t, "", mock.Step{Behaviour: "success", Text: reply, DeltaSize: 2000})
	session, req := w.Bus.NewSession(nil), bus.Prompt("hi")
	req.ID = "c"
	var streamed strings.Builder
	for u, err := range rig.Send(t, session, req).Updates(rig.Context(t)) {
		w.Must(err)
		if u.Kind == bus.Started {
			rig.WantText(t, rig.Send(t, session, req), reply, 1)
		}
		streamed.WriteString(u.Text)
	}
	if streamed.String() != reply {
		t.Errorf("streamed %d of %d bytes", streamed.Len(), len(reply))
	}
}
