package bus_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/caller"
)

func TestAWaitSurvivesARestart(t *testing.T) {
	t.Parallel()
	const wait = 3 * time.Second
	w := running(t, "", mock.RateLimit.WithRetryAfter(wait), mock.Say("after"))
	call := send(t, w.client.NewSession(nil), bus.Prompt("hi"))
	if r := until(t, call, bus.Retrying).Retry; r.DelayMs != wait.Milliseconds() {
		t.Errorf("delayMs = %d, want the provider's", r.DelayMs)
	}
	w.stop["retrier"]()
	w.Restart()
	w.start("retrier")
	wantText(t, call, "after", 2)
	if sent := w.provider.Requests(); sent[1].Received.Sub(sent[0].Received) < wait {
		t.Errorf("the retry came after %s", sent[1].Received.Sub(sent[0].Received))
	}
}

func TestAStreamSurvivesAServerRestart(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := running(t, "", mock.Say("one request is enough").WithGate(gate))
	w.Run(w.pipeline, "caller")
	call := send(t, w.client.NewSession(nil), bus.Prompt("hi"))
	until(t, call, bus.Streamed)
	w.Restart()
	close(gate)
	wantText(t, call, "one request is enough", 1)
}

func TestAnInheritedAttemptIsClosedAndRetried(t *testing.T) {
	t.Parallel()
	w := idle(t, quickRetries, mock.Say("second"))
	call := send(t, w.client.NewSession(nil), queued("hi"))
	openAttempt(t, w, call)
	w.start()
	wantText(t, call, "second", 2)
	if errs := dataOf[*events.RequestError](logOf(t, call.Session())); len(errs) != 1 || errs[0].Failure.Code != llm.CodeTransport {
		t.Errorf("request errors = %+v", errs)
	}
}

func TestAFencedCallerHangsUp(t *testing.T) {
	t.Parallel()
	w := running(t, quickRetries, mock.Stall.WithText("stale"), mock.Say("fresh"))
	call := send(t, w.client.NewSession(nil), bus.Prompt("hi"))
	until(t, call, bus.Streamed)
	_, err := w.Journal().Update(rig.Context(t), call.Session().ID(), func(s *events.State) ([]events.Event, error) {
		return journal.Data(caller.Abandon(s)...), nil
	})
	w.Must(err)
	wantText(t, call, "fresh", 2)
	if r, err := w.provider.WaitEnded(rig.Context(t), 1); err != nil || r.Ending != mock.ClientHungUp {
		t.Errorf("the first request ended as %q, %v", r.Ending, err)
	}
}

// A caller for one session shares its triggers with the general callers, and they must leave its attempt alone.
func TestAHealthyAttemptIsNotTakenOver(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := idle(t, "", mock.Say("undisturbed").WithGate(gate), mock.Say("other"))
	w.start("retrier", "assembler")
	session, own := w.client.NewSession(nil), w.pipeline
	own.Caller.Session = session.ID()
	w.Run(own, "caller")
	call := send(t, session, bus.Prompt("hi"))
	until(t, call, bus.Streamed)
	w.start("caller")
	wantText(t, send(t, w.client.NewSession(nil), bus.Prompt("hi")), "other", 1)
	close(gate)
	wantText(t, call, "undisturbed", 1)
}

func TestAStoppingCallerDrainsForABoundedTime(t *testing.T) {
	t.Parallel()
	w := idle(t, quickRetries, mock.Stall.WithText("never ends"), mock.Say("again"))
	w.pipeline.Caller.Drain = 50 * time.Millisecond
	w.start()
	call := send(t, w.client.NewSession(nil), queued("hi"))
	until(t, call, bus.Streamed)
	w.stop["caller"]()
	if f := until(t, call, bus.Abandoned).Failure; f.Code != llm.CodeTransport || !strings.Contains(f.Message, "shut down") {
		t.Errorf("failure = %v", f)
	}
	w.start("caller")
	wantText(t, call, "again", 2)
}

func TestACallerDrainsOnlyForWhatIsLeft(t *testing.T) {
	t.Parallel()
	w := idle(t, quickRetries, mock.Stall.WithText("never ends"))
	w.start("assembler")
	config, j := w.pipeline.Caller, w.Journal()
	config.Drain, config.Drained = time.Hour, func() time.Duration { return time.Hour }
	group, err := host.Start(rig.Context(t), host.Service{Run: func(ctx context.Context, ready func()) error { return caller.Run(ctx, j, config, ready) }})
	w.Must(err)
	call := send(t, w.client.NewSession(nil), queued("hi"))
	until(t, call, bus.Streamed)
	w.Must(group.Stop())
	until(t, call, bus.Abandoned)
}

func TestWithNoCallerTheClientSaysSo(t *testing.T) {
	t.Parallel()
	w := idle(t, "")
	session := w.client.NewSession(nil)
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
	w := idle(t, "", mock.Say("late"))
	w.start("caller")
	call := send(t, w.client.NewSession(nil), bus.Prompt("hi"))
	if _, err := call.Wait(rig.Context(t)); !errors.Is(err, bus.ErrNotRunning) || !strings.Contains(err.Error(), "assembler") {
		t.Fatalf("err = %v", err)
	}
	w.start("assembler")
	wantText(t, call, "late", 1)
}

func TestForeignMessagesStopNothing(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := running(t, "", mock.Say("first"), mock.Say("second answer").WithGate(gate), mock.Say("third"))
	session, err := w.client.Session("s1", nil)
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
	ask(t, session, "one")
	for r, err := range j.Records(rig.Context(t), "s1", 0) {
		w.Must(err)
		copies = append(copies, r.Body)
	}
	call := send(t, session, bus.Prompt("two"))
	until(t, call, bus.Streamed)
	litter()
	close(gate)
	wantText(t, call, "second answer", 1)
	litter()
	cold, err := w.Client().Session("s1", nil)
	w.Must(err)
	if outcome := ask(t, cold, "three"); outcome.Turn != 3 || len(dataOf[*events.Message](logOf(t, cold))) != 3 {
		t.Errorf("outcome = %+v", outcome)
	}
}

func TestNamespacesAreApartAndAConsumerGetsOneOutcomePerCall(t *testing.T) {
	t.Parallel()
	a := running(t, quickRetries, mock.PartialEOF, mock.Say("from a"), mock.AuthError, mock.Say("last"))
	b := &world{Rig: a.In("staging", topology.Storage{}), provider: mock.Start(t, mock.Say("from b")), stop: map[string]func(){}}
	b.pipeline.Caller.Routes = rig.Routes(t, "routes:\n"+route("main", b.provider, ""))
	b.client = b.Client()
	b.start()

	inA, _ := a.client.Session("same", map[string]string{"team": "x"})
	inB, _ := b.client.Session("same", nil)
	wantText(t, send(t, inA, bus.Prompt("hi")), "from a", 2)
	if outcome := wantText(t, send(t, inB, bus.Prompt("hi")), "from b", 1); outcome.Turn != 1 {
		t.Errorf("turn = %d in the other namespace", outcome.Turn)
	}
	wantFailure(t, send(t, inA, bus.Prompt("again")), llm.CodeAuth, 1)
	labelled := bus.Prompt("more")
	labelled.Labels = map[string]string{"customer": "acme"}
	wantText(t, send(t, inA, labelled), "last", 1)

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
		e, err := a.client.Decode(rig.Context(t), msg.Data())
		a.Must(err)
		if got = append(got, e); msg.Headers().Get("Content-Type") != "application/cloudevents+json" {
			t.Errorf("headers = %v", msg.Headers())
		}
	}
	if len(got) != 3 || typesOf(got) != "assistant/message llm/failed assistant/message" {
		t.Fatalf("%d outcomes: %s", len(got), typesOf(got))
	}
	if last := got[2].Data.(*events.Message); last.Labels["team"] != "x" || last.Labels["customer"] != "acme" || last.Usage == nil || last.Route != "main" {
		t.Errorf("an outcome must stand alone: %+v", last.AttemptEnd)
	}
}
