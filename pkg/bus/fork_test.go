package bus_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/caller"
	"github.com/llmbus/llmbus/services/recorder"
)

type forkRig struct {
	*rig.Rig
	t      *testing.T
	up     *mock.Server
	client *bus.Client
}

func newForkRig(t *testing.T, steps ...mock.Step) forkRig {
	r := forkRig{Rig: rig.New(t, topology.Storage{InMemory: true}), t: t, up: mock.Start(t, steps...)}
	r.Run(host.Pipeline{Caller: caller.Config{Routes: rig.Routes(t, "routes: {main: {dialect: openai-chat, model: m, baseURL: '"+r.up.URL+"/v1'}}")}})
	r.client = r.Client()
	return r
}

// ask makes a call and returns the seq of its outcome.
func (r forkRig) ask(s *bus.Session, prompt string) (last int64) {
	r.t.Helper()
	_, err := s.Ask(rig.Context(r.t), bus.Prompt(prompt))
	r.Must(err)
	for e, err := range s.Events(rig.Context(r.t)) {
		r.Must(err)
		last = e.Seq
	}
	return last
}

func (r forkRig) fork(s *bus.Session, opts bus.ForkOptions) *bus.Session {
	r.t.Helper()
	child, err := s.Fork(rig.Context(r.t), opts)
	r.Must(err)
	return child
}

// wantHistory reads through a client of its own, which has nothing cached.
func (r forkRig) wantHistory(s *bus.Session, want ...string) {
	r.t.Helper()
	fresh, err := r.Client().Session(s.ID(), nil)
	r.Must(err)
	history, err := fresh.History(rig.Context(r.t))
	r.Must(err)
	var got []string
	for _, m := range history {
		got = append(got, m.Text())
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("history (-want +got):\n%.2000s", diff)
	}
}

func TestForkSeesHistoryUpToTheCutAndOutlivesItsParent(t *testing.T) {
	r := newForkRig(t, mock.Say("a1"), mock.Say("a2"), mock.Say("c1"), mock.Say("g1"))
	ctx := rig.Context(t)
	parent := r.client.NewSession(map[string]string{"team": "a", "env": "dev"})
	cut := r.ask(parent, "q1")
	r.ask(parent, "q2")

	child := r.fork(parent, bus.ForkOptions{At: &cut, ID: "child", Labels: map[string]string{"team": "b"}})
	r.wantHistory(r.fork(parent, bus.ForkOptions{}), "q1", "a1", "q2", "a2")
	for e, err := range child.Events(ctx) {
		r.Must(err)
		if h, ok := e.Data.(*events.Header); ok && (h.ParentSession != parent.ID() || h.SeedLength != cut+1 || h.Labels["team"] != "b" || h.Labels["env"] != "dev") {
			t.Errorf("header = %+v", h)
		}
	}
	r.ask(child, "cq")
	r.wantHistory(parent, "q1", "a1", "q2", "a2")

	grandchild := r.fork(child, bus.ForkOptions{})
	for _, gone := range []*bus.Session{parent, child} {
		r.Must(rig.JournalOf(r.client).Stream().Purge(ctx, jetstream.WithPurgeSubject(r.Namespace.Subject(gone.ID(), events.KindAny))))
	}
	r.ask(grandchild, "gq")
	r.wantHistory(grandchild, "q1", "a1", "cq", "c1", "gq", "g1")
}

func TestForkOfABusySessionLeavesOutTheCallUnderWay(t *testing.T) {
	gate := make(chan struct{})
	defer close(gate)
	r := newForkRig(t, mock.Say("a1"), mock.Say("held up").WithGate(gate), mock.Say("held too").WithGate(gate))
	busy, young := r.client.NewSession(nil), r.client.NewSession(nil)
	r.ask(busy, "q1")
	for _, s := range []*bus.Session{busy, young} {
		_, err := s.Send(rig.Context(t), bus.Prompt("running"))
		r.Must(err)
	}
	r.wantHistory(r.fork(busy, bus.ForkOptions{}), "q1", "a1")
	r.wantHistory(r.fork(young, bus.ForkOptions{}))
}

func TestForkRefusals(t *testing.T) {
	r := newForkRig(t, mock.Say("a1"), mock.Say("a2"))
	parent := r.client.NewSession(nil)
	first, second := r.ask(parent, "q1"), r.ask(parent, "q2")
	for want, opts := range map[string]bus.ForkOptions{
		fmt.Sprintf("nearest cut between calls is at %d", first): {At: new(int64(0))},
		fmt.Sprintf("are at %d and %d", first, second):           {At: new(second - 2)},
		fmt.Sprintf("seq %d, which is inside a call", first+1):   {At: new(first + 1)},
		fmt.Sprintf("has only %d events", second+1):              {At: new(second + 1)},
		"seqs count from 0": {At: new(int64(-1))},
		"already exists":    {ID: parent.ID()},
		"bad session id":    {ID: "a.b"},
	} {
		if _, err := parent.Fork(rig.Context(t), opts); !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("err = %v, want ErrInvalid with %q", err, want)
		}
	}
	if _, err := r.client.NewSession(nil).Fork(rig.Context(t), bus.ForkOptions{}); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("fork of nothing: err = %v, want ErrNoSession", err)
	}
}

func TestForkWithASeedTooLargeForAMessage(t *testing.T) {
	r := newForkRig(t, mock.Say("a1"))
	var noise strings.Builder
	for noise.Len() < 3<<19 {
		noise.WriteString(rand.Text())
	}
	parent := r.client.NewSession(nil)
	r.ask(parent, noise.String())
	r.wantHistory(r.fork(parent, bus.ForkOptions{}), noise.String(), "a1")
}

func TestAForkInheritsTheSameFromAFileAsFromTheStream(t *testing.T) {
	r := newForkRig(t, mock.PartialDisconnect, mock.Say("a1"), mock.Say("a2"))
	parent := r.client.NewSession(nil)
	cut := r.ask(parent, "q1")
	r.ask(parent, "q2")
	inherited := func() string {
		lines, err := rig.Lines(rig.Context(t), rig.JournalOf(r.client), r.fork(parent, bus.ForkOptions{At: &cut}).ID())
		r.Must(err)
		_, seed, _ := strings.Cut(string(lines), "\n")
		return seed
	}
	fromStream := inherited()
	r.Run(host.Pipeline{Recorder: recorder.Config{Dir: t.TempDir()}}, "recorder")
	if diff := cmp.Diff(fromStream, inherited()); diff != "" || !strings.Contains(fromStream, "a1") {
		t.Errorf("seed (-stream +file):\n%s", diff)
	}
}
