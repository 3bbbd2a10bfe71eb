package events_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const epochMs = 1_800_000_000_000

// forAll runs a property on that many sources of randomness. It stops at the first that fails the test.
func forAll(t *testing.T, cases int, property func(*rand.Rand)) {
	t.Helper()
	proptest.Check(t, cases, prop.ForAllNoShrink(func(seed uint64) bool {
		property(rand.New(rand.NewPCG(seed, 0)))
		return !t.Failed()
	}, gen.UInt64()))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// byJSONValue compares raw JSON by what it says, not by how it is spelled.
var byJSONValue = cmp.FilterValues(func(a, b json.RawMessage) bool { return json.Valid(a) && json.Valid(b) },
	cmp.Transformer("JSON", func(raw json.RawMessage) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.UseNumber()
		return must(&value, decoder.Decode(&value))
	}))

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), byJSONValue); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want one with %q", err, text)
	}
}

func logOf(log ...events.Event) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		for _, e := range log {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func collect(t testing.TB, log iter.Seq2[events.Event, error]) (all []events.Event) {
	t.Helper()
	for e, err := range log {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, e)
	}
	return all
}

func read(file string) iter.Seq2[events.Event, error] {
	return events.ReadFile(strings.NewReader(file))
}

func fileOf(log []events.Event) string {
	var file []byte
	for _, e := range log {
		file = must(events.AppendLines(file, e))
	}
	return string(file)
}

// chunkByChunk returns a log with every chunk in a run of its own, and no trace of where it was read.
func chunkByChunk(log []events.Event) (out []events.Event) {
	for _, e := range log {
		e.Position, e.Line, e.Packed = 0, 0, false
		run, ok := e.Data.(*events.Run)
		if !ok {
			out = append(out, e)
			continue
		}
		for i := range run.Chunks {
			one := e
			one.Seq, one.Time = e.Seq+int64(i), run.ChunkTime(e.Time, i)
			one.Data = &events.Run{Turn: run.Turn, Step: run.Step, Attempt: run.Attempt, Chunks: run.Chunks[i : i+1]}
			out = append(out, one)
		}
	}
	return out
}

func fold(t testing.TB, log []events.Event) *events.State {
	t.Helper()
	var s events.State
	for _, e := range log {
		if err := s.Apply(e); err != nil {
			t.Fatalf("seq %d: %v", e.Seq, err)
		}
	}
	return &s
}

// session writes a log by hand, as the client and the services would.
type session struct {
	events.State
	t   testing.TB
	log []events.Event
}

func newSession(t testing.TB) *session {
	s := &session{t: t}
	s.add(&events.Header{Version: events.FormatVersion, ID: "s1", CreatedAt: epochMs, Labels: events.Labels{"team": "a"}})
	return s
}

func (s *session) event(d events.Data) events.Event {
	e := events.Event{Session: "s1", Seq: s.Next, Time: time.UnixMilli(epochMs + 10*s.Next), Position: uint64(len(s.log) + 1), Data: d}
	if h, ok := d.(*events.Header); ok {
		e.Session, e.Seq = h.ID, events.NoSeq
	} else if s.Header != nil {
		e.Session = s.Header.ID
	}
	return e
}

func (s *session) add(data ...events.Data) {
	s.t.Helper()
	for _, d := range data {
		e := s.event(d)
		if err := s.Apply(e); err != nil {
			s.t.Fatalf("%s: %v", d.EventType(), err)
		}
		s.log = append(s.log, e)
	}
}

func (s *session) submission(messages ...llm.Message) events.Submission {
	return events.Submission{Messages: messages, Request: events.Request{CallRef: events.CallRef{CallID: fmt.Sprint("c", s.Next)}, Route: "main"}}
}

func (s *session) submit(sub events.Submission) {
	s.t.Helper()
	s.add(must(s.Submit(sub))...)
}

func (s *session) ask(messages ...llm.Message) { s.t.Helper(); s.submit(s.submission(messages...)) }

func (s *session) nextAttempt() *events.Attempt {
	ref := s.Call.LastAttempt()
	ref.Attempt, ref.Route, ref.Model = ref.Attempt+1, s.Call.Route, "m"
	policy := retry.Normal()
	policy.DropImagesOn413 = true
	return &events.Attempt{AttemptRef: ref, Owner: "o", Policy: policy, Fallback: []string{"backup"}}
}

func (s *session) stream(chunks ...llm.Chunk) {
	s.add(s.nextAttempt())
	s.add(s.Call.NewRun(chunks...))
}

func (s *session) ending() events.Data {
	call, reply := s.Call, s.Call.Reply()
	end := events.AttemptEnd{AttemptRef: call.LastAttempt(), Labels: call.Labels, Usage: reply.Usage, Timing: call.Timing}
	if failure := reply.Failure(); failure != nil {
		return &events.RequestError{AttemptEnd: end, Failure: *failure}
	}
	source := llm.Source{Kind: "model", Provider: end.Route, Model: end.Model, ReplayState: reply.ReplayState}
	return &events.Message{
		AttemptEnd: end, Finish: *reply.Finish, SourceEventSeqs: call.ChunkSeqs(),
		Message: llm.Message{Role: llm.RoleAssistant, Content: reply.Content, Source: source},
	}
}

func (s *session) attempt(chunks ...llm.Chunk) { s.stream(chunks...); s.add(s.ending()) }

func (s *session) lastFailure() llm.Failure { return s.Call.Failures[len(s.Call.Failures)-1].Failure }

func (s *session) nextRetry(reason retry.Reason, fallback string) *events.Retry {
	r := s.NewRetry(s.Call.Route, s.Call.Attempt.Policy, reason, s.lastFailure())
	r.Fallback = fallback
	return r
}

func (s *session) retry(reason retry.Reason, fallback string) {
	r := s.nextRetry(reason, fallback)
	s.add(r, r.Started())
}

func (s *session) failure(reason retry.Reason) *events.Failed {
	f := &events.Failed{AttemptRef: s.Call.LastAttempt(), Labels: s.Call.Labels, Failures: s.Call.Failures, Reason: reason}
	if f.Failure = *llm.Failf(llm.CodeAborted, "cancelled"); reason != retry.Stopped {
		f.Failure = s.lastFailure()
	}
	return f
}

// fork returns a child that inherits the whole log.
func (s *session) fork() *session {
	var seed events.Seed
	for _, e := range collect(s.t, read(fileOf(s.log)))[1:] {
		if err := seed.Add(e); err != nil {
			s.t.Fatal(err)
		}
	}
	child := &session{t: s.t}
	child.add(&events.Header{
		Version: events.FormatVersion, ID: s.Header.ID + "-child", CreatedAt: epochMs, Labels: s.Header.Labels,
		ParentSession: s.Header.ID, SeedLength: s.Next, Seed: seed.Bytes(),
	})
	return child
}

func user(text string) llm.Message { return llm.User(llm.Text(text)) }

func assistant(blocks ...llm.Block) llm.Message {
	return llm.Message{Role: llm.RoleAssistant, Content: blocks}
}

func toolCall(id string) llm.Block {
	return llm.Block{Type: llm.BlockToolCall, ID: id, Name: "look", Arguments: "{}"}
}

func delta(text string) llm.Chunk { return llm.Chunk{Type: llm.ChunkTextDelta, Text: text} }

func callDelta(index int, id string) llm.Chunk {
	return llm.Chunk{Type: llm.ChunkToolCallDelta, Index: index, ID: id, Name: "look", ArgumentsDelta: "{}"}
}

func usage(output int) llm.Chunk {
	return llm.Chunk{Type: llm.ChunkUsage, Usage: &llm.Usage{InputTokens: 7, OutputTokens: output}}
}

func finish(kind llm.FinishKind) llm.Chunk {
	return llm.Chunk{Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: kind}}
}

func failing(code llm.Code) llm.Chunk { return llm.FailedChunk(llm.Failf(code, "it broke")) }

// transcript writes a history with one word for each block.
func transcript(history []llm.Message) string {
	var words []string
	for _, m := range history {
		for _, b := range m.Content {
			switch {
			case b.Type == llm.BlockToolCall:
				words = append(words, "call:"+b.ID)
			case b.IsError:
				words = append(words, "error:"+b.ToolCallID)
			case b.Type == llm.BlockToolResult:
				words = append(words, "result:"+b.ToolCallID)
			default:
				words = append(words, b.Text)
			}
		}
	}
	return strings.Join(words, " ")
}

// sample is a session with every type of event that a file can hold.
func sample(t testing.TB) *session {
	s := newSession(t)
	first := s.submission(user("Grüße 世界 🙂"))
	first.Request.System, first.Request.Tools = "Be brief.", []llm.Tool{{Name: "look", Parameters: json.RawMessage(`{"type":"object"}`)}}
	s.submit(first)
	s.attempt(delta("half"), usage(1), failing(llm.CodeTransport))
	s.retry(retry.Backoff, "")
	signed := finish(llm.FinishToolCalls)
	signed.ReplayState = &llm.ReplayState{Issuer: "i", Response: json.RawMessage(`{"signature":"abc"}`)}
	s.attempt(delta("Let me "), delta("look."), callDelta(1, "t1"), usage(5), signed)

	second := s.submission(llm.ToolResult("t1", llm.Text("seen")))
	second.Request.System, second.Request.Tools = first.Request.System, first.Request.Tools
	s.submit(second)
	s.attempt(failing(llm.CodeQuota))
	s.retry(retry.NotRetryable, "backup")
	s.attempt(failing(llm.CodeContentFilter))
	s.add(s.failure(retry.NotRetryable))

	s.add(must(events.NewCustom("app/note", map[string]int{"n": 1})))
	s.add(must(s.Replace(0, 3, []llm.Message{user("summary")})))
	s.ask(user("And now?"))
	s.attempt(delta("Done."), finish(llm.FinishStop))
	return s
}
