package replayer

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/internal/replay"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// author writes a valid log, and notes what it put in.
type author struct {
	state events.State
	log   []events.Event
	calls []writtenCall
}

type writtenCall struct {
	start    int64 // the seq of its first input
	request  llm.Request
	attempts [][]llm.Chunk
}

func newAuthor() *author {
	a := &author{}
	a.write(&events.Header{Version: events.FormatVersion, ID: "s"})
	return a
}

func (a *author) write(data ...events.Data) {
	for _, d := range data {
		e := events.Event{Seq: a.state.Next, Data: d}
		if err := a.state.Apply(e); err != nil {
			panic(err)
		}
		a.log = append(a.log, e)
	}
}

// call writes a call whose last attempt succeeds.
func (a *author) call(sub events.Submission, attempts ...[]llm.Chunk) {
	sub.Request.CallID = events.NewID()
	start := a.state.Next
	input, err := a.state.Submit(sub)
	if err != nil {
		panic(err)
	}
	a.write(input...)
	a.calls = append(a.calls, writtenCall{start, a.state.ProviderRequest(), attempts})
	for i, chunks := range attempts {
		call := a.state.Call
		end := events.AttemptEnd{AttemptRef: events.AttemptRef{CallRef: call.Request.CallRef, Attempt: i + 1, Route: "r", Model: "m"}}
		a.write(&events.Attempt{AttemptRef: end.AttemptRef, Policy: retry.Normal()})
		a.write(call.NewRun(chunks...))
		if failure := call.Reply().Finish.Failure; failure != nil {
			a.write(&events.RequestError{AttemptEnd: end, Failure: *failure})
			next := a.state.NewRetry("r", retry.Normal(), retry.Backoff, *failure)
			a.write(next, next.Started())
		} else {
			a.write(&events.Message{AttemptEnd: end, Finish: *call.Reply().Finish, Message: llm.Message{Role: llm.RoleAssistant, Content: call.Reply().Content}})
		}
	}
}

func (a *author) events() iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		for _, e := range a.log {
			if !yield(e, nil) {
				return
			}
		}
	}
}

var stop = llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishStop}}

func randomLog(r *rand.Rand) *author {
	a := newAuthor()
	for range 1 + r.IntN(6) {
		sub := events.Submission{Messages: []llm.Message{llm.User(llm.Text(fmt.Sprint("q", r.IntN(3))))}}
		sub.Request.System = []string{"", "a", "b"}[r.IntN(3)]
		sub.Request.Tools = []llm.Tool{{Name: "x"}, {Name: "y"}}[r.IntN(3):]
		if r.IntN(3) == 0 {
			sub.Keep = new(r.IntN(len(a.state.History()) + 1))
		}
		attempts := make([][]llm.Chunk, 1+r.IntN(3))
		for i := range attempts {
			finish := llm.FailedChunk(llm.Failf(llm.CodeServer, "failure %d", r.Int()))
			if i == len(attempts)-1 {
				finish = stop
			} else {
				attempts[i] = append(attempts[i], llm.Chunk{Type: llm.ChunkToolCallDelta, Index: 2, ID: "id", Name: "x", ArgumentsDelta: "{"})
			}
			for range r.IntN(4) {
				index := r.IntN(2)
				kind := []llm.ChunkType{llm.ChunkTextDelta, llm.ChunkReasoningDelta}[index]
				attempts[i] = append(attempts[i], llm.Chunk{Type: kind, Index: index, Text: strings.Repeat("é", r.IntN(segmentBytes/2)*r.IntN(2))})
			}
			attempts[i] = append(attempts[i], finish)
		}
		a.call(sub, attempts...)
	}
	return a
}

func TestAScriptIsExactlyTheAttemptsAfterTheSeed(t *testing.T) {
	proptest.Check(t, 200, prop.ForAll(func(seed uint64, harness bool) string {
		r := rand.New(rand.NewPCG(seed, 0))
		a := randomLog(r)
		own, header := a.calls[r.IntN(len(a.calls)):], a.log[0].Data.(*events.Header)
		header.SeedLength = own[0].start
		if harness {
			header.Version = 0
			a.log = slices.DeleteFunc(a.log, func(e events.Event) bool {
				return e.Type() == events.TypeRequest || e.Type() == events.TypeAttempt
			})
		}
		s, err := derive(a.events(), Matching{}, seeNothing)
		if err != nil || len(s.calls) != len(own) {
			return fmt.Sprintf("the script is not the %d calls after seq %d (error: %v)", len(own), header.SeedLength, err)
		}
		for i, c := range s.calls {
			var got [][]llm.Chunk
			for _, attempt := range c.attempts {
				got = append(got, slices.Collect(attempt.chunks.all()))
			}
			if !reflect.DeepEqual(got, own[i].attempts) {
				return fmt.Sprintf("call %d has other attempts than were written", i)
			}
			if !harness && c.key != (Matching{}).fingerprint(own[i].request).key() {
				return fmt.Sprintf("call %d would not match its own request", i)
			}
		}
		return ""
	}, gen.UInt64(), gen.Bool()))
}

func TestAnAttemptWhoseLiveCallerWasLostIsPlayedAgain(t *testing.T) {
	cut, lost := llm.Failf(llm.CodeTransport, "cut"), llm.Failf(llm.CodeTransport, "the caller was lost")
	a := newAuthor()
	a.call(events.Submission{Messages: []llm.Message{llm.User(llm.Text("q"))}}, []llm.Chunk{llm.FailedChunk(cut)}, []llm.Chunk{stop})
	s, err := derive(a.events(), Matching{}, seeNothing)
	if err != nil {
		t.Fatal(err)
	}
	var live replay.Call
	for i, failure := range []*llm.Failure{lost, cut, lost} {
		live.Failures = append(live.Failures, events.AttemptFailure{Failure: *failure})
		if got, want := s.calls[0].playback(live).Attempt.Attempt, []int{1, 2, 2}[i]; got != want {
			t.Errorf("after %d failures, recorded attempt %d is played, want %d", i+1, got, want)
		}
	}
}

// WriteLongLog writes a log of that many turns, each with that many chunks.
func WriteLongLog(tb testing.TB, turns, chunks int) (path string) {
	path = filepath.Join(tb.TempDir(), "session.jsonl")
	file, err := os.Create(path)
	if err != nil {
		tb.Fatal(err)
	}
	defer file.Close()
	a, reply := newAuthor(), make([]llm.Chunk, chunks)
	for i := range reply {
		reply[i] = llm.Chunk{Type: llm.ChunkTextDelta, Text: fmt.Sprint(" w", rand.IntN(5000))}
	}
	reply[chunks-1] = stop
	var lines []byte
	for turn := range turns {
		a.call(events.Submission{Messages: []llm.Message{llm.User(llm.Text(fmt.Sprint("question ", turn)))}}, reply)
		for _, e := range a.log {
			e.Time = time.UnixMilli(1_800_000_000_000 + e.Seq)
			if lines, err = events.AppendLines(lines[:0], e); err == nil {
				_, err = file.Write(lines)
			}
			if err != nil {
				tb.Fatal(err)
			}
		}
		a.log, a.calls = nil, nil
	}
	return path
}

func TestLoadingAllocatesInProportionToTheTurns(t *testing.T) {
	allocated := func(turns int) uint64 {
		path := WriteLongLog(t, turns, 2)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if _, err := Load(path, Matching{}); err != nil {
			t.Fatal(err)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if short, long := allocated(100), allocated(800); long > 16*short {
		t.Errorf("100 turns allocate %d bytes, and 800 allocate %d", short, long)
	}
}

func BenchmarkLoad(b *testing.B) {
	for _, turns := range []int{1, 1000, 10_000} {
		b.Run(fmt.Sprint(turns, "-turns"), func(b *testing.B) {
			path := WriteLongLog(b, turns, 1_000_000/turns)
			for b.Loop() {
				if _, err := Load(path, Matching{}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(1e6*float64(b.N)/b.Elapsed().Seconds(), "chunks/s")
		})
	}
}

func TestCallsOfOneMillisecondKeepTheirOrder(t *testing.T) {
	a, b := &script{}, &script{}
	var made []*call
	for _, s := range []*script{b, a, b, a, a} {
		c := &call{script: s, id: events.NewID()}
		s.calls, made = append(s.calls, c), append(made, c)
		time.Sleep(10 * time.Microsecond) // no call is quicker
	}
	made[3].id, made[4].id = "z2", "z1" // an agent's own ids say nothing of order
	if got := interleaved(slices.Concat(a.calls, b.calls)); !slices.Equal(got, made) {
		t.Error("the calls are out of order")
	}
}
