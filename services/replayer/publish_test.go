package replayer_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/llmbus/llmbus/internal/embedded"
	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// elsewhere returns a connection to a server that has no llmbus.
func (s testBus) elsewhere() *nats.Conn {
	server, err := embedded.Start(embedded.Options{StoreDir: s.t.TempDir(), Logger: s.Logger})
	s.Must(err)
	s.t.Cleanup(server.Close)
	nc, err := server.Connect()
	s.Must(err)
	s.t.Cleanup(nc.Close)
	return nc
}

// published is one replay as a subscriber who comes late finds it.
type published struct {
	messages []*jetstream.RawStreamMsg
	events   []events.Event
}

func (s testBus) published(nc *nats.Conn) func(bus.Replayed, error) published {
	return func(r bus.Replayed, err error) (p published) {
		s.t.Helper()
		s.Must(err)
		js, err := jetstream.New(nc)
		s.Must(err)
		stream, err := js.Stream(s.ctx, r.Stream)
		s.Must(err)
		if info := stream.CachedInfo(); info.Config.MaxAge != 24*time.Hour || r.Events > 0 && info.State.LastSeq != r.FirstSequence+uint64(r.Events)-1 {
			s.t.Fatalf("%+v left stream %+v", r, info)
		}
		for i := range r.Events {
			msg, err := stream.GetMsg(s.ctx, r.FirstSequence+uint64(i))
			s.Must(err)
			e, err := bus.DecodeReplayed(s.ctx, js, msg.Data)
			s.Must(err)
			want := strings.TrimSuffix(r.Subject, "*.*") + e.Session + "." + string(e.Type().Kind())
			if msg.Subject != want || msg.Header.Get("Llmbus-Replay") != r.ID || msg.Header.Get("Content-Type") != events.ContentType {
				s.t.Errorf("a message has subject %s and headers %v, want %s and replay %s", msg.Subject, msg.Header, want, r.ID)
			}
			p.messages, p.events = append(p.messages, msg), append(p.events, e)
		}
		return p
	}
}

func (s testBus) replay(source string, opts bus.ReplayOptions) published {
	s.t.Helper()
	nc := opts.Target
	if nc == nil {
		nc = rig.JournalOf(s.client).Conn().Conn
	}
	return s.published(nc)(s.client.Replay(s.ctx, source, opts))
}

// file returns the events as a session file has them.
func (p published) file(t *testing.T) string {
	var file []byte
	for _, e := range p.events {
		var err error
		if file, err = events.AppendLines(file, e); err != nil {
			t.Fatal(err)
		}
	}
	return string(file)
}

// outline names each event but chunks, as <session>:<type>.
func (p published) outline() (names []string) {
	for _, e := range p.events {
		if e.Type() != events.TypeChunk {
			names = append(names, e.Session+":"+string(e.Type()))
		}
	}
	return names
}

func (s testBus) named(id string, labels map[string]string) *bus.Session {
	session, err := s.client.Session(id, labels)
	s.Must(err)
	return session
}

func (s testBus) exported(session *bus.Session) (path, text string) {
	path = filepath.Join(s.save(session), session.ID()+".jsonl")
	file, err := os.ReadFile(path)
	s.Must(err)
	return path, string(file)
}

func TestReplayPublishesASessionUnchangedAndLeavesTheSourceAlone(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.PartialDisconnect, mock.Success)
	session, j := s.once("hi"), rig.JournalOf(s.client)
	before, err := j.LastPosition(s.ctx)
	s.Must(err)
	var want []string
	for r, err := range j.Records(s.ctx, session.ID(), 0) {
		s.Must(err)
		want = append(want, string(r.Body))
	}
	for _, source := range []string{session.ID(), session.ID(), "llmbus." + session.ID() + ".>", "llmbus.*.*", "llmbus.>"} {
		for _, opts := range []bus.ReplayOptions{{}, {To: "debug.night"}, {Target: s.elsewhere()}} {
			var got []string
			for _, msg := range s.replay(source, opts).messages {
				got = append(got, string(msg.Data))
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s to %q (-stored +replayed):\n%s", source, opts.To, diff)
			}
		}
	}
	if after, err := j.LastPosition(s.ctx); err != nil || after != before {
		t.Errorf("the source stream went from %d to %d (%v)", before, after, err)
	}
}

func TestReplayNarrowsByKindLabelAndTime(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.ServerError, mock.Success, mock.Success, mock.RateLimit, mock.Success)
	a, b := s.named("a", map[string]string{"team": "x"}), s.named("b", nil)
	s.ask(a, bus.Prompt("one"))
	s.ask(b, bus.Prompt("two"))
	req := bus.Prompt("three")
	req.Labels = map[string]string{"customer": "acme"}
	s.ask(b, req)

	retry := func(id string) []string {
		return []string{id + ":agent/request-error", id + ":llm/retry", id + ":llm/retry-started"}
	}
	third := slices.Concat([]string{"b:session", "b:user/message", "b:llm/request", "b:llm/attempt"}, retry("b"), []string{"b:llm/attempt", "b:assistant/message"})
	path, _ := s.exported(b)
	for name, c := range map[string]struct {
		got  published
		want []string
	}{
		"a kind":             {s.replay("llmbus.*.retry", bus.ReplayOptions{}), slices.Concat(retry("a"), retry("b"))},
		"one session's":      {s.replay("llmbus.b.retry", bus.ReplayOptions{}), retry("b")},
		"a session's label":  {s.replay("llmbus.*.retry", bus.ReplayOptions{Labels: map[string]string{"team": "x"}}), retry("a")},
		"a call's label":     {s.replay("llmbus.>", bus.ReplayOptions{Labels: req.Labels}), third},
		"the same in a file": {s.published(s.Conn())(s.client.ReplayFile(s.ctx, path, bus.ReplayOptions{Labels: req.Labels})), third},
		"nobody's label":     {s.replay("llmbus.>", bus.ReplayOptions{Labels: map[string]string{"team": "y"}}), nil},
		"the future":         {s.replay("llmbus.>", bus.ReplayOptions{Since: time.Now().Add(48 * time.Hour)}), nil},
	} {
		if diff := cmp.Diff(c.want, c.got.outline()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
	all := s.replay("llmbus.>", bus.ReplayOptions{}).events
	period := bus.ReplayOptions{Since: all[5].Time, Until: all[len(all)-5].Time}
	want := slices.DeleteFunc(all, func(e events.Event) bool { return e.Time.Before(period.Since) || e.Time.After(period.Until) })
	if diff := cmp.Diff(want, s.replay("llmbus.>", period).events); diff != "" {
		t.Errorf("a period (-want +got):\n%s", diff)
	}
}

func TestLargeEventsStayResolvableOnAnyServer(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.Success)
	var noise strings.Builder
	for noise.Len() < 3<<19 {
		noise.WriteString(rand.Text())
	}
	parent := s.once(noise.String())
	child, err := parent.Fork(s.ctx, bus.ForkOptions{})
	s.Must(err)
	for _, session := range []*bus.Session{parent, child} {
		path, want := s.exported(session)
		for _, nc := range []*nats.Conn{s.Conn(), s.elsewhere()} {
			fromBus := s.replay(session.ID(), bus.ReplayOptions{Target: nc})
			if fromBus.file(t) != want || s.published(nc)(bus.ReplayFile(s.ctx, "", path, bus.ReplayOptions{Target: nc})).file(t) != want {
				t.Errorf("session %s did not come through whole", session.ID())
			}
		}
	}
	path, _ := s.exported(parent)
	e, err := s.client.Decode(s.ctx, s.published(s.Conn())(s.client.ReplayFile(s.ctx, path, bus.ReplayOptions{})).messages[1].Data)
	if s.Must(err); llm.Message(*e.Data.(*events.UserMessage)).Text() != noise.String() {
		t.Error("Client.Decode does not resolve a replayed event")
	}
}

func TestAForksFileReplaysAsTheBusCarriedIt(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.Say("inherited"), mock.Say("own"))
	child, err := s.once("q").Fork(s.ctx, bus.ForkOptions{})
	s.Must(err)
	s.ask(child, bus.Prompt("q2"))
	path, want := s.exported(child)
	got := s.published(s.Conn())(s.client.ReplayFile(s.ctx, path, bus.ReplayOptions{}))
	if diff := cmp.Diff(s.replay(child.ID(), bus.ReplayOptions{}).outline(), got.outline()); diff != "" || got.file(t) != want {
		t.Errorf("(-bus +file):\n%s\n%s", diff, got.file(t))
	}
}

func TestHarnessLogsGoOntoTheBusFromTheirSeedOn(t *testing.T) {
	paths, _ := filepath.Glob(corpus + "/*/*.jsonl")
	if len(paths) == 0 {
		t.Skip("no corpus")
	}
	s := live(t, llm.OpenAIChat)
	values := func(p published) (lines []any) { // the order of keys means nothing
		s.Must(json.Unmarshal([]byte("["+strings.ReplaceAll(strings.TrimSpace(p.file(t)), "\n", ",")+"]"), &lines))
		return lines
	}
	for _, path := range paths {
		var want published
		var seedLength int64
		for e, err := range events.ReadPath(path) {
			s.Must(err)
			if h, ok := e.Data.(*events.Header); ok {
				seedLength = h.SeedLength
			}
			if e.Seq == events.NoSeq || e.Seq >= seedLength {
				e.Packed = false // which is how a file spelled it, and does not travel
				want.events = append(want.events, e)
			}
		}
		got := s.published(s.Conn())(s.client.ReplayFile(s.ctx, path, bus.ReplayOptions{}))
		if diff := cmp.Diff(values(want), values(got)); diff != "" {
			t.Errorf("%s (-file +replayed):\n%s", path, diff)
		}
	}
}

// pacedFile has a header and a chunk at each of the given times.
func pacedFile(t *testing.T, times ...int64) string {
	text := fmt.Sprintf(`{"type":"session","version":0,"id":"paced","createdAt":%d}`+"\n", times[0])
	for i, at := range times {
		text += fmt.Sprintf(`{"type":"assistant/chunk","seq":%d,"time":%d,"data":{"turn":1,"step":1,"chunk":{"type":"text-delta","index":0,"text":"x"}}}`+"\n", i, at)
	}
	path := filepath.Join(t.TempDir(), "session.jsonl")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPacedChunksNeverComeEarly(t *testing.T) {
	s := live(t, llm.OpenAIChat)
	began := time.Now()
	got := s.published(s.Conn())(s.client.ReplayFile(s.ctx, pacedFile(t, 1000, 1000, 61_000, 121_000), bus.ReplayOptions{Speed: 1000}))
	if len(got.events) != 4 {
		t.Fatalf("%d events, want the header and a run for each time", len(got.events))
	}
	for i, e := range got.events {
		if due := e.Time.Sub(got.events[0].Time) / 1000; got.messages[i].Time.Sub(began) < due {
			t.Errorf("seq %d came after %v, and was due after %v", e.Seq, got.messages[i].Time.Sub(began), due)
		}
	}
	ctx, stop := context.WithCancel(s.ctx)
	nc := s.Conn()
	_, err := nc.Subscribe("llmbus-replay.paced.chunk", func(*nats.Msg) { stop() })
	s.Must(errors.Join(err, nc.Flush()))
	if r, err := s.client.ReplayFile(ctx, pacedFile(t, 1000, 1e12), bus.ReplayOptions{Speed: 1e-9}); !errors.Is(err, context.Canceled) || r.Events != 2 {
		t.Errorf("an interrupted replay gave %+v, %v", r, err)
	}
}

func TestReplayRefusals(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.Success)
	id := s.once("hi").ID()
	s.In("staging", topology.Storage{InMemory: true})
	for _, to := range []string{"llmbus", "llmbus.x", "llmbus-live", "llmbus-api", "llmbus-stop", "llmbus-claim", "staging", "staging-ctl.x", "a.*", "a..b", "a b", "$JS.API", "_INBOX"} {
		if _, err := s.client.Replay(s.ctx, id, bus.ReplayOptions{To: to}); !errors.Is(err, bus.ErrInvalid) {
			t.Errorf("to %q: err = %v, want ErrInvalid", to, err)
		}
	}
	for source, opts := range map[string]bus.ReplayOptions{
		"other.*.retry": {}, "llmbus.*.nonsense": {}, "a b": {}, id: {Speed: -1}, "llmbus.>": {Since: time.Now(), Until: time.UnixMilli(5)},
	} {
		if _, err := s.client.Replay(s.ctx, source, opts); !errors.Is(err, bus.ErrInvalid) {
			t.Errorf("%s with %+v: err = %v, want ErrInvalid", source, opts, err)
		}
	}
	if _, err := s.client.Replay(s.ctx, "nobody", bus.ReplayOptions{}); !errors.Is(err, bus.ErrNoSession) {
		t.Errorf("err = %v, want ErrNoSession", err)
	}
	damaged := pacedFile(t, 1, 2, 3)
	s.Must(os.Truncate(damaged, 400))
	if _, err := s.client.ReplayFile(s.ctx, damaged, bus.ReplayOptions{}); !errors.Is(err, bus.ErrInvalid) || !strings.Contains(err.Error(), "line 4") {
		t.Errorf("a damaged file: err = %v, want ErrInvalid at line 4", err)
	}
	if _, err := rig.JournalOf(s.client).Conn().JS.StreamNameBySubject(s.ctx, "llmbus-replay.>"); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("a refused replay left a stream behind (%v)", err)
	}
}

func TestReplayByNATSRequest(t *testing.T) {
	s := live(t, llm.OpenAIChat, mock.ServerError, mock.Success)
	s.Run(host.Pipeline{}, "replayer")
	path, _ := s.exported(s.once("hi"))
	nc := s.Conn()
	type answer struct {
		*bus.Replayed
		Failure *llm.Failure
	}
	ask := func(body string) (reply answer) {
		msg, err := nc.RequestWithContext(s.ctx, "llmbus-api.replay", []byte(body))
		s.Must(err)
		s.Must(json.Unmarshal(msg.Data, &reply))
		return reply
	}
	reply := ask(`{"source":"llmbus.*.retry","to":"llmbus-replay.mine","since":"2020-01-01T00:00:00Z"}`)
	if reply.Failure != nil || len(s.published(nc)(*reply.Replayed, nil).events) != 3 {
		t.Errorf("reply = %+v", reply)
	}
	// At this pace it is still under way when the service stops.
	if reply := ask(`{"source":"llmbus.>","speed":1e-9,"wait":false}`); reply.Failure != nil || reply.Subject != "llmbus-replay.*.*" {
		t.Errorf("without waiting, reply = %+v", reply)
	}
	for _, body := range []string{
		``, `{}`, `[]`, `{"source":"nobody"}`, fmt.Sprintf(`{"source":%q}`, path), fmt.Sprintf(`{"source":"llmbus.>","toNats":%q}`, s.Server.URL()),
		`{"source":"llmbus.>","to":"orders"}`, `{"source":"llmbus.>","to":"llmbus-replayed"}`,
	} {
		if reply := ask(body); reply.Failure == nil || reply.Failure.Code != llm.CodeInvalidRequest {
			t.Errorf("%s: reply = %+v, want INVALID_REQUEST", body, reply)
		}
	}
}
