package redact_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leanovate/gopter/gen"
	"github.com/leanovate/gopter/prop"

	"github.com/llmbus/llmbus/internal/proptest"
	"github.com/llmbus/llmbus/internal/redact"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	address   = "zoë.quill@wyvern.org"
	emailRule = `[\pL.]+@[\w.]+\w=>user@example.com`
)

func redactor(t testing.TB, rules ...string) *redact.Redactor {
	t.Helper()
	r, err := redact.New(rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestText(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ rule, text, want string }{
		{`\S+@\S+=>u@x.org`, `mail a@b.c now`, `mail u@x.org now`},
		{`\S+@\S+=>u@x.org`, `{"to":"a@b.c","n":"1"}`, `{"to":"u@x.org","n":"1"}`},
		{`\w+@\w+=>[mail]`, `{"to": "hi\nal\u0040b", "keep":"\u00e9"}`, `{"to": "hi\n[mail]", "keep":"\u00e9"}`},
		{`\w+@\w+=>[mail]`, `{"to":"hi\nal\u0040b and`, `{"to":"hi\n[mail] and`},
		{`\w+@\w+=>u@x`, `cut: "hi\nal@b`, `cut: "hi\nu@x`},
		{`al@b=>"x"`, `{"in":"{\"to\":\"al\\u0040b\"}"}`, `{"in":"{\"to\":\"\\\"x\\\"\"}"}`},
		{`al@b=>x`, `{"al@b":1}`, `{"x":1}`},
		{`zoë@b=>x`, `?to=zo%C3%AB%40b&amp;cc=zo&euml;&#64;b &nosuch;`, `?to=x&amp;cc=x &nosuch;`},
		{`😀=>x`, `["\ud83d\ude00"]`, `["x"]`},
		{`pw=\S+=>pw=x`, `pw=ab%20cd e`, `pw=x e`},
		{`al@b.org=>x`, `{"raw":"VG86IGFsQGIub3JnIG5vdw=="}`, `{"raw":"VG86IHggbm93"}`},
		{`al@b.org=>x`, `token e30.eyJ0byI6ImFsQGIub3JnIn0.sig`, `token e30.eyJ0byI6IngifQ.sig`},
		{`\d=>#`, `internationalisation`, `internationalisation`},
		{`nick=>x`, `C:\nick`, `C:\x`},
		{`\d{4}=>[n]`, `{"a":41111,"b":"\u2019s 1234","c":-1.5e3}`, `{"a":0,"b":"\u2019s [n]","c":-1.5e3}`},
		{`\d{4}=>1000`, `[4111]`, `[1000]`},
		{`"pw": ?"[^"]*"=>"pw":"x"`, `{"pw": "abc","n":1}`, `{"pw":"x","n":1}`},
		{`pw\W+\w+=>[pw]`, `{"pw":"abc","n":1}`, `{"pw":"[pw]","n":1}`},
		{`"card":\{[^}]*\}=>gone`, `{"card":{"n":12,"name":"Al"},"k":"v"}`, `{"card":{"n":0,"name":"gone"},"k":"v"}`},
		{`\d+=>[n1]`, `call 555`, `call [n1]`},
		{`ab=>`, `xaabb`, `x`},
		{`ab=>`, `ab`, `removed`},
		{`x*=>$1`, `axb`, `a$1b`},
		{`k=>\w+=>x`, `k=>v`, `x`},
	} {
		r := redactor(t, c.rule)
		got := r.Text(c.text)
		if again := r.Text(got); got != c.want || again != got {
			t.Errorf("%s on %s gives %s and then %s, want %s", c.rule, c.text, got, again, c.want)
		}
	}
}

func TestBadRules(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ rule, keep, want string }{
		{"abc", "media", "want REGEXP=>TEXT"}, {"=>x", "media", "want REGEXP=>TEXT"}, {"(=>x", "media", "missing closing )"}, {"a=>b", "pictures", "want one of [state"},
	} {
		if _, err := redact.New([]string{c.rule}, []string{c.keep}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q, keeping %s: %v, want %q", c.rule, c.keep, err, c.want)
		}
	}
	if none := redactor(t); none.Text("a") != "a" || none.Report() != nil || none.Request(llm.Request{System: "a"}).System != "a" {
		t.Error("no rules changed something")
	}
}

// session writes a log by its rules.
type session struct {
	t     testing.TB
	state events.State
	log   []events.Event
}

func (s *session) add(data ...events.Data) {
	s.t.Helper()
	for _, d := range data {
		e := events.Event{Session: "s", Seq: s.state.Next, Time: time.UnixMilli(1e12), Data: d}
		if err := s.state.Apply(e); err != nil {
			s.t.Fatal(err)
		}
		s.log = append(s.log, e)
	}
}

// call makes a call that is answered by the chunks, each in a run of its own.
func (s *session) call(sub events.Submission, chunks ...llm.Chunk) {
	s.t.Helper()
	input, err := s.state.Submit(sub)
	if err != nil {
		s.t.Fatal(err)
	}
	s.add(input...)
	call := s.state.Call
	ref := events.AttemptRef{CallRef: call.Request.CallRef, Attempt: 1, Route: "main", Model: "m"}
	s.add(&events.Attempt{AttemptRef: ref, Changes: events.Changes{Request: []llm.Change{{Field: "stop " + address}}}})
	for _, c := range chunks {
		s.add(call.NewRun(c))
	}
	reply, end := call.Reply(), events.AttemptEnd{AttemptRef: ref, Labels: call.Labels}
	if failure := reply.Failure(); failure != nil {
		s.add(&events.RequestError{AttemptEnd: end, Failure: *failure})
		s.add(&events.Failed{AttemptRef: ref, Labels: call.Labels, Failure: *failure, Failures: call.Failures})
		return
	}
	source := llm.Source{Kind: "model", Provider: "main", Model: "m", ReplayState: reply.ReplayState}
	s.add(&events.Message{
		AttemptEnd: end, Message: llm.Message{Role: llm.RoleAssistant, Content: reply.Content, Source: source},
		Finish: *reply.Finish, Response: reply.Response, SourceEventSeqs: call.ChunkSeqs(),
	})
}

func each(log []events.Event) iter.Seq2[events.Event, error] {
	return func(yield func(events.Event, error) bool) {
		_ = slices.ContainsFunc(log, func(e events.Event) bool { return !yield(e, nil) })
	}
}

func file(t testing.TB, log iter.Seq2[events.Event, error]) (lines []byte) {
	t.Helper()
	for e, err := range log {
		if err == nil {
			lines, err = events.AppendLines(lines, e)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return lines
}

func native(format string, args ...any) llm.Native {
	return llm.Native{Dialect: llm.Anthropic, JSON: llm.RawJSON(fmt.Sprintf(format, args...))}
}

// split cuts a text into pieces of the given sizes, in runes, and its rest.
func split(text string, sizes []int) (pieces []string) {
	runes := []rune(text)
	for i := 0; len(sizes) > 0 && len(runes) > sizes[i%len(sizes)]; i++ {
		pieces, runes = append(pieces, string(runes[:sizes[i%len(sizes)]])), runes[sizes[i%len(sizes)]:]
	}
	return append(pieces, string(runes))
}

var encoded = base64.StdEncoding.EncodeToString([]byte("\xffscan of " + address))

// leaky returns a fork that has the address wherever a log can.
func leaky(t testing.TB, sizes []int, blockCut int, closed bool) []events.Event {
	const arguments = `{"to":"zo\u00eb.quill\u0040wyvern.org","body":"{\"cc\":\"zoë.quill\\u0040wyvern.org\"}"}`
	labels := events.Labels{"customer": address, address: "yes"}
	s := &session{t: t}
	s.add(&events.Header{Version: events.FormatVersion, ID: "parent", Labels: labels})

	var chunks []llm.Chunk
	stream := func(index int, kind llm.ChunkType, whole llm.Block) {
		for _, piece := range split(whole.Text+whole.Arguments, sizes) {
			if kind == llm.ChunkToolCallDelta {
				chunks = append(chunks, llm.Chunk{Type: kind, Index: index, ID: whole.ID, Name: whole.Name, ArgumentsDelta: piece})
			} else {
				chunks = append(chunks, llm.Chunk{Type: kind, Index: index, Text: piece})
			}
		}
		if closed {
			chunks = append(chunks, llm.Chunk{Type: llm.ChunkBlockEnd, Index: index, Block: &whole})
		}
	}
	stream(0, llm.ChunkReasoningDelta, llm.Block{Type: llm.BlockReasoning, Text: "They are " + address})
	for _, piece := range split(arguments, sizes) {
		quoted, _ := json.Marshal(piece)
		chunks = append(chunks, llm.Chunk{Type: llm.ChunkNativeDelta, Index: 1, Native: new(native(`{"type":"input_json_delta","partial_json":%s}`, quoted))})
	}
	chunks = append(chunks, llm.Chunk{Type: llm.ChunkBlockEnd, Index: 1, Block: &llm.Block{
		Type: llm.BlockNative, Native: native(`{"type":"new_kind","input":%s,"note":"plain words","encrypted_content":%q}`, arguments, encoded),
	}})
	sentence := []rune("Write to " + address + " today.")
	stream(2, llm.ChunkTextDelta, llm.Block{Type: llm.BlockText, Text: string(sentence[:blockCut]), Native: native(`{"citations":[{"url":"x.org/?u=zo%%C3%%AB.quill%%40wyvern.org"}]}`)})
	stream(3, llm.ChunkTextDelta, llm.Block{Type: llm.BlockText, Text: string(sentence[blockCut:])})
	stream(4, llm.ChunkToolCallDelta, llm.Block{Type: llm.BlockToolCall, ID: "t1", Name: "mail", Arguments: arguments})
	logprobs := native(`{"logprobs":{"content":[{"token":"quill"},{"token":"wyvern"}]}}`)
	chunks = append(chunks, llm.Chunk{Type: llm.ChunkNativeEvent, Native: &logprobs}, llm.Chunk{
		Type: llm.ChunkFinish, Reason: &llm.Finish{Kind: llm.FinishToolCalls}, Response: &llm.Response{Native: logprobs},
		ReplayState: &llm.ReplayState{Issuer: "anthropic:1", Response: json.RawMessage(`{"own":{"unheard_of":"` + encoded + `"}}`)},
	})
	s.call(events.Submission{
		Request: events.Request{
			CallRef: events.CallRef{CallID: "c1"}, System: "Serve " + address, Digest: encoded,
			Tools:   []llm.Tool{{Name: "mail", Description: "Mails " + address, Parameters: json.RawMessage(`{"default":"` + address + `"}`)}},
			Options: llm.Options{Extra: map[llm.Dialect]json.RawMessage{llm.Anthropic: json.RawMessage(`{"user":"` + address + `"}`)}},
		},
		Messages: []llm.Message{llm.User(llm.Text("I am "+address), llm.Block{Type: llm.BlockImage, MediaType: "image/png", Data: encoded})},
	}, chunks...)
	s.add(&events.Custom{Type: "note", Data: json.RawMessage(`"` + address + `"`)})
	s.call(events.Submission{Request: events.Request{CallRef: events.CallRef{CallID: "c2"}}, Messages: []llm.Message{llm.ToolResult("t1", llm.Text(arguments))}},
		llm.FailedChunk(llm.Failf(llm.CodeInvalidRequest, "no user %s", address)))

	var seed events.Seed
	for _, e := range s.log[1:] {
		if err := seed.Add(e); err != nil {
			t.Fatal(err)
		}
	}
	fork := &session{t: t}
	fork.add(&events.Header{Version: events.FormatVersion, ID: "fork", Labels: labels, ParentSession: "parent", RootSession: "grandparent", SeedLength: s.state.Next, Seed: seed.Bytes()})
	fork.call(events.Submission{
		Request: events.Request{CallRef: events.CallRef{CallID: "c3"}}, Messages: []llm.Message{llm.User(llm.Text("Again"))},
		Revisions: []events.Revision{{Message: new(llm.User(llm.Text("Still " + address)))}},
	}, chunks...)
	return fork.log
}

// readings returns a file's text, and each block's deltas put together.
func readings(t testing.TB, lines []byte) string {
	t.Helper()
	var joined strings.Builder
	for e, err := range events.ReadFile(bytes.NewReader(lines)) {
		if err != nil {
			t.Fatal(err)
		}
		if run, ok := e.Data.(*events.Run); ok {
			for _, c := range run.Chunks {
				var delta struct {
					Piece string `json:"partial_json"`
				}
				if c.Native != nil {
					_ = json.Unmarshal([]byte(c.Native.JSON), &delta)
				}
				joined.WriteString(c.Text + c.ArgumentsDelta + delta.Piece)
			}
		}
	}
	return joined.String() + string(lines)
}

func lastRequest(t testing.TB, log iter.Seq2[events.Event, error]) (request llm.Request) {
	t.Helper()
	var state events.State
	for e := range log {
		if err := state.Apply(e); err != nil {
			t.Fatal(err)
		}
		if e.Type() == events.TypeRequest {
			request = state.ProviderRequest()
		}
	}
	return request
}

func TestAnySplitLeavesNoTraceAndVerifies(t *testing.T) {
	t.Parallel()
	proptest.Check(t, 25, prop.ForAll(func(sizes []int, blockCut int, closed bool) string {
		log, r := leaky(t, sizes, blockCut, closed), redactor(t, emailRule)
		before := file(t, each(log))
		after := file(t, r.Log(each(log)))
		was, is := readings(t, before), readings(t, after)
		for _, trace := range []string{"quill", "wyvern", encoded} {
			if at := strings.Index(is, trace); at >= 0 || !strings.Contains(was, trace) {
				return fmt.Sprintf("%s is left, or was never there: %.200s", trace, is[max(at-100, 0):])
			}
		}
		report := events.Verify(events.ReadFile(bytes.NewReader(after)))
		switch {
		case report.Err() != nil:
			return report.Err().Error()
		case !strings.Contains(is, "Write to user@example.com today.") || !strings.Contains(is, `"note":"plain words"`):
			return "other text is gone: " + is
		case bytes.Count(after, []byte("\n")) != bytes.Count(before, []byte("\n")):
			return "the number of events changed"
		case !bytes.Equal(file(t, each(log)), before):
			return "the source was changed"
		case !bytes.Equal(file(t, r.Log(events.ReadFile(bytes.NewReader(after)))), after):
			return "redacting again changes more"
		case !reflect.DeepEqual(r.Request(lastRequest(t, each(log))), lastRequest(t, r.Log(each(log)))):
			return "a live request would not match the recorded one"
		}
		return ""
	}, gen.SliceOfN(5, gen.IntRange(1, 12)), gen.IntRange(1, 35), gen.Bool()))
}

func TestRemovalsAreReportedOrKept(t *testing.T) {
	t.Parallel()
	log := leaky(t, nil, 1, true)
	r := redactor(t, emailRule, "absent=>x")
	file(t, r.Log(each(log)))
	report := strings.Join(r.Report(), "\n")
	for _, want := range []string{`rule 1 put "user@example.com" in`, "rule 2 matched nothing", "removed state in", "removed logprobs in", "removed opaque in", "removed media in 1 place:", "removed digests in 1 place:"} {
		if !strings.Contains(report, want) {
			t.Errorf("the report lacks %q:\n%s", want, report)
		}
	}
	for kind, want := range map[string]string{
		"state": `"unheard_of":"` + encoded, "logprobs": `"token":"quill"`, "opaque": `"encrypted_content":"` + encoded, "media": `"data":"` + encoded, "digests": `"digest":"` + encoded,
	} {
		r, _ := redact.New([]string{emailRule}, []string{kind})
		if got := file(t, r.Log(each(log))); !bytes.Contains(got, []byte(want)) || strings.Contains(strings.Join(r.Report(), ""), "removed "+kind) {
			t.Errorf("keeping %s: want %s, and no report of it: %v", kind, want, r.Report())
		}
	}
	vector := llm.Message{Content: []llm.Block{llm.Embedding([]float32{1, 2})}}
	if got := r.Request(llm.Request{Messages: []llm.Message{vector}}).Messages[0].Content[0].Vector(); !slices.Equal(got, []float32{0, 0}) {
		t.Errorf("the vector is %v, want two zeros", got)
	}
}

func TestIDsStayValidAndDistinct(t *testing.T) {
	t.Parallel()
	r := redactor(t, `\d=>../#`, "parent=>?")
	lines := file(t, r.Log(each(leaky(t, nil, 1, true))))
	report := events.Verify(events.ReadFile(bytes.NewReader(lines)))
	if report.Err() != nil || bytes.Contains(lines, []byte(`"c1"`)) || !strings.HasPrefix(report.Header.RootSession, "redacted-") {
		t.Fatalf("%v\n%s", report.Err(), lines)
	}
	for e := range r.Log(each([]events.Event{{Session: "parent", Data: &events.Header{ID: "parent"}}})) {
		if id := e.Data.(*events.Header).ID; id == "parent" || id != report.Header.ParentSession || id != e.Session {
			t.Errorf("the parent is %q, and its fork names %q", id, report.Header.ParentSession)
		}
	}
}

func TestAFailedAttemptKeepsNoHalfOfAMatch(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ rule, text, want string }{
		{emailRule, "Write to zoë.quill", "Write to "},
		{emailRule, "Write to zoë.quill@", "Write to "},
		{emailRule, "Write to " + address, "Write to user@example.com"},
		{emailRule, "Done! ", "Done! "},
		{`(?i)\bzoë quill\b=>x`, "Dear ZOË Qui", "Dear "},
		{`\d{4}( \d{4}){3}=>card`, "It is 4242 4242 42", "It is "},
		{`secret=>x`, "No sect", "No sect"},
	} {
		s, r := &session{t: t}, redactor(t, c.rule)
		s.add(&events.Header{Version: events.FormatVersion, ID: "s"})
		var chunks []llm.Chunk
		for _, piece := range split(c.text, []int{3}) {
			chunks = append(chunks, llm.Chunk{Type: llm.ChunkTextDelta, Text: piece})
		}
		s.call(events.Submission{Request: events.Request{CallRef: events.CallRef{CallID: "c"}}, Messages: []llm.Message{llm.User(llm.Text("Hi"))}},
			append(chunks, llm.FailedChunk(llm.Failf(llm.CodeTransport, "cut")))...)
		lines := file(t, r.Log(each(s.log)))
		if got := strings.TrimSuffix(readings(t, lines), string(lines)); got != c.want {
			t.Errorf("%s on %q gives %q, want %q", c.rule, c.text, got, c.want)
		}
		if err := events.Verify(events.ReadFile(bytes.NewReader(lines))).Err(); err != nil {
			t.Error(err)
		}
		if reported := strings.Contains(fmt.Sprint(r.Report()), "removed fragments"); reported != (len(c.want) < len(c.text) && strings.HasPrefix(c.text, c.want)) {
			t.Errorf("%q: the report is %v", c.text, r.Report())
		}
	}
}
