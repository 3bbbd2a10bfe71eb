package journal_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// note appends an agent's event for each text, after the header if the session is new.
func note(t *testing.T, j *journal.Journal, session string, texts ...string) error {
	_, err := j.Update(rig.Context(t), session, func(s *events.State) ([]events.Event, error) {
		var data []events.Data
		if s.Header == nil {
			data = append(data, &events.Header{Version: events.FormatVersion, ID: session})
		}
		for _, text := range texts {
			data = append(data, &events.Custom{Type: "note", Data: []byte(strconv.Quote(text))})
		}
		return journal.Data(data...), nil
	})
	return err
}

func textOf(e events.Event) string {
	text, _ := strconv.Unquote(string(e.Data.(*events.Custom).Data))
	return text
}

// notes reads a session's texts, and fails on a log that breaks a rule.
func notes(t *testing.T, j *journal.Journal, session string) (texts []string, err error) {
	var state events.State
	for e, err := range j.Events(rig.Context(t), session) {
		if err == nil {
			err = state.Apply(e)
		}
		if err != nil {
			return nil, err
		}
		if e.Seq != events.NoSeq {
			texts = append(texts, textOf(e))
		}
	}
	return texts, nil
}

func TestRacingWritersLeaveOneLinearLog(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{InMemory: true})
	processes := []*journal.Journal{r.Journal(), r.Journal(), r.Journal()}
	// A write picks its process, its session and how many events it holds.
	proptest.Check(t, 30, prop.ForAll(func(writes []int) string {
		prefix := events.NewID()
		want, errs := map[string][]string{}, make([]error, len(writes))
		var writers sync.WaitGroup
		for i, w := range writes {
			session, texts := prefix+strconv.Itoa(w/3%4), slices.Repeat([]string{strconv.Itoa(i)}, w/12+1)
			want[session] = append(want[session], texts...)
			writers.Go(func() { errs[i] = note(t, processes[w%3], session, texts...) })
		}
		writers.Wait()
		if err := errors.Join(errs...); err != nil {
			return err.Error()
		}
		for session, texts := range want {
			got, err := notes(t, processes[0], session)
			whole := len(slices.Compact(slices.Clone(got))) == len(slices.Compact(slices.Clone(texts)))
			if err != nil || !whole || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(texts))) {
				return fmt.Sprintf("stored %v (%v), want each write of %v once and in one piece", got, err, texts)
			}
		}
		return ""
	}, gen.SliceOfN(24, gen.IntRange(0, 35))))
}

func TestAStaleWriterDecidesAgain(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	stale, other := r.Journal(), r.Journal()
	r.Must(note(t, stale, "s", "a"))
	r.Must(note(t, other, "s", "b"))
	var seen []int64
	_, err := stale.Update(rig.Context(t), "s", func(s *events.State) ([]events.Event, error) {
		seen = append(seen, s.Next)
		return journal.Data(&events.Custom{Type: "note", Data: []byte(`"c"`)}), nil
	})
	r.Must(err)
	if got, err := notes(t, other, "s"); err != nil || !slices.Equal(got, []string{"a", "b", "c"}) || !slices.Equal(seen, []int64{1, 2}) {
		t.Errorf("log = %v, %v; decided at %v", got, err, seen)
	}
}

func TestADeletedSessionStartsAfreshEverywhere(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	a, b := r.Journal(), r.Journal()
	r.Must(note(t, a, "s", "old", "older"))
	r.Must(a.Stream().Purge(rig.Context(t), jetstream.WithPurgeSubject("llmbus.s.*")))
	if _, err := notes(t, a, "s"); !errors.Is(err, journal.ErrNoSession) {
		t.Errorf("err = %v", err)
	}
	r.Must(note(t, b, "s", "new"))
	r.Must(note(t, a, "s", "newer"))
	if got, err := notes(t, b, "s"); err != nil || !slices.Equal(got, []string{"new", "newer"}) {
		t.Errorf("log = %v, %v", got, err)
	}
}

func TestLargeEventsLeaveNoObjectWhenTheyLose(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	a, b := r.Journal(), r.Journal()
	large := strings.Repeat("x", 3<<20)
	r.Must(note(t, a, "s", "first"))
	r.Must(note(t, b, "s", "second"))
	r.Must(note(t, a, "s", large))
	store, err := a.Objects(rig.Context(t))
	r.Must(err)
	objects, err := store.List(rig.Context(t))
	r.Must(err)
	if got, err := notes(t, b, "s"); err != nil || got[2] != large || len(objects) != 1 || !strings.HasPrefix(objects[0].Name, "s/") {
		t.Errorf("%d objects, %v", len(objects), err)
	}
}

func TestAFullStreamRefusesOnlyWhatDoesNotFit(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	j := r.Journal()
	config := j.Stream().CachedInfo().Config
	config.MaxBytes = 100_000
	_, err := j.Conn().JS.UpdateStream(t.Context(), config)
	r.Must(err)
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			session, size := "s"+strconv.Itoa(i), 10
			if i%5 == 0 {
				size = 200_000
			}
			err := note(t, j, session, "a", strings.Repeat("x", size))
			if _, read := notes(t, j, session); errors.Is(err, journal.ErrFull) != (size > 10) || errors.Is(read, journal.ErrNoSession) != (size > 10) {
				t.Errorf("%d bytes: %v, then %v", size, err, read)
			}
		})
	}
	writers.Wait()
}

func TestOpenNamesWhatIsMissing(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	if _, err := journal.Open(rig.Context(t), r.Conn(), journal.Options{Namespace: "other"}); !errors.Is(err, topology.ErrNotProvisioned) {
		t.Errorf("an unknown namespace: %v", err)
	}
	j := r.Journal()
	config := j.Stream().CachedInfo().Config
	config.Metadata["llmbus.format"] = strconv.Itoa(events.FormatVersion + 1)
	_, err := j.Conn().JS.UpdateStream(rig.Context(t), config)
	r.Must(err)
	_, opened := journal.Open(rig.Context(t), r.Conn(), journal.Options{})
	if provisioned := topology.Provision(rig.Context(t), r.Conn(), "", topology.Storage{}); !errors.Is(opened, events.ErrNewerFormat) || !errors.Is(provisioned, events.ErrNewerFormat) {
		t.Errorf("a newer format: %v, and %v", opened, provisioned)
	}
}

// What a writer remembers of an event must give the same file as what another process decodes.
func TestPeekAgreesWithDecode(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{InMemory: true})
	j := r.Journal()
	text := gen.SliceOf(gen.OneConstOf("a", "\xff", "\xf0\x9f", "\ufffd", `\ufffd`, "<&>", "\u2028", "\x00", `"`, "🦊")).Map(func(parts []string) string { return strings.Join(parts, "") })
	proptest.Check(t, 60, prop.ForAll(func(delta, whole, why string) (bool, error) {
		session, ref := j.NewSession(), events.CallRef{CallID: "c", Turn: 1, Step: 1}
		_, err := j.Update(rig.Context(t), session, func(*events.State) ([]events.Event, error) {
			return journal.Data(
				&events.Header{Version: events.FormatVersion, ID: session}, new(events.UserMessage(llm.User(llm.Text(delta)))),
				&events.Request{CallRef: ref, System: whole}, &events.Attempt{AttemptRef: events.AttemptRef{CallRef: ref, Attempt: 1}},
				&events.Run{Turn: 1, Step: 1, Attempt: 1, Chunks: []llm.Chunk{
					{Type: llm.ChunkTextDelta, Text: delta}, {Type: llm.ChunkBlockEnd, Block: new(llm.Text(whole))},
					llm.FailedChunk(&llm.Failure{Code: llm.CodeServer, Message: why}),
				}},
			), nil
		})
		var peeked, decoded []byte
		for record, readErr := range j.Records(rig.Context(t), session, 0) {
			a, errA := j.Peek(rig.Context(t), &record)
			b, errB := j.Decode(rig.Context(t), record)
			if err = errors.Join(err, readErr, errA, errB); err != nil {
				break
			}
			peeked, _ = events.AppendLines(peeked, a)
			decoded, _ = events.AppendLines(decoded, b)
		}
		return len(decoded) > 0 && string(peeked) == string(decoded), err
	}, text, text, text))
}

func TestASessionMadeAgainUsesNoCloudEventIDTwice(t *testing.T) {
	t.Parallel()
	r := rig.New(t, topology.Storage{})
	client, seen := r.Client(), map[string]bool{}
	session, err := client.Session("s1", nil)
	r.Must(err)
	for range 3 {
		r.Must(session.Record(rig.Context(t), "note", "the same"))
		for record, err := range rig.JournalOf(client).Records(rig.Context(t), "s1", 0) {
			var ce event.Event
			r.Must(errors.Join(err, ce.UnmarshalJSON(record.Body)))
			if seen[ce.Source()+ce.ID()] {
				t.Errorf("%s is used twice", ce.ID())
			}
			seen[ce.Source()+ce.ID()] = true
		}
		_, err := session.Delete(rig.Context(t))
		r.Must(err)
	}
}
