package events_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

func packedFile(log []events.Event, unnumbered bool) string {
	var file strings.Builder
	must(0, (&events.Packer{Unnumbered: unnumbered}).WriteLog(&file, logOf(log...)))
	return file.String()
}

func unpacked(t testing.TB, packed string) string {
	t.Helper()
	var file strings.Builder
	if err := events.WriteLog(&file, read(packed)); err != nil {
		t.Fatalf("%v in\n%s", err, packed)
	}
	return file.String()
}

func nativeDelta(index int, object string) llm.Chunk {
	return llm.Chunk{Type: llm.ChunkNativeDelta, Index: index, Native: &llm.Native{Dialect: "anthropic", JSON: llm.RawJSON(object)}}
}

// anyBlocks streams blocks as providers do, but interleaved: each ends with the text of its deltas.
func anyBlocks(r *rand.Rand) (chunks []llm.Chunk) {
	blocks := []llm.Block{llm.Text(""), {Type: llm.BlockReasoning}, toolCall("t1"), llm.Text("")}
	blocks[2].Arguments = ""
	for range r.IntN(20) {
		piece := anyText(r)
		switch i := r.IntN(6); i {
		case 0, 3:
			blocks[i].Text += piece
			chunks = append(chunks, llm.Chunk{Type: llm.ChunkTextDelta, Index: i, Text: piece})
		case 1:
			blocks[i].Text += piece
			chunks = append(chunks, llm.Chunk{Type: llm.ChunkReasoningDelta, Index: i, Text: piece})
		case 2:
			blocks[i].Arguments += piece
			chunks = append(chunks, llm.Chunk{Type: llm.ChunkToolCallDelta, Index: i, ID: "t1", ArgumentsDelta: piece})
		default:
			for range 1 + r.IntN(4) {
				value := pick(r, `"a"`, `"é\n"`, `""`, `"\u00e9"`, `7`, `{"k":"v"}`)
				chunks = append(chunks, nativeDelta(r.IntN(5)/4, fmt.Sprintf(pick(r, `{"type":"x","id":"i","json":%s}`, `{"type":"x","id":%s,"json":"a"}`, `{"type":%s}`), value)))
			}
		}
	}
	for i := range blocks {
		chunks = append(chunks, llm.Chunk{Type: llm.ChunkBlockEnd, Index: i, Block: &blocks[i]})
	}
	return append(chunks, finish(llm.FinishToolCalls))
}

func TestPackingAndUnpackingLoseNothing(t *testing.T) {
	forAll(t, 60, func(r *rand.Rand) {
		s := newSession(t)
		s.ask(user("hi"))
		s.streamInRuns(r, anyBlocks(r))
		s.add(s.ending())
		s.anyCalls(r, r)
		if r.IntN(2) == 0 {
			s = s.fork().anyCalls(r, r)
		}
		log := s.log[:max(len(s.log)-r.IntN(4), 1)]
		if r.IntN(3) == 0 {
			for i := range log[1:] {
				log[1+i].Time = pick(r, time.Time{}, time.Time{}, time.Time{}, time.UnixMilli(epochMs-r.Int64N(1000)))
			}
		}
		file, unnumbered := fileOf(log), r.IntN(2) == 0
		packed := packedFile(log, unnumbered)
		equal(t, "the file, unpacked", unpacked(t, packed), file)
		equal(t, "the file, packed from other runs", packedFile(collect(t, read(file)), unnumbered), packed)
		equal(t, "the file, packed again", packedFile(collect(t, read(packed)), unnumbered), packed)
		if err := events.Verify(read(packed)).Err(); err != nil {
			t.Errorf("%v in\n%s", err, packed)
		}
	})
}

// mailSession has an address in split deltas of each kind, in a fork's seed.
func mailSession(t testing.TB) []events.Event {
	s := newSession(t)
	s.ask(user("hi"))
	call := toolCall("t1")
	call.Arguments = `{"to":"zoë@example.com"}`
	var chunks []llm.Chunk
	for i, piece := range []string{"zo", "ë@ex", "ample", ".com"} {
		chunks = append(chunks, delta(piece), llm.Chunk{Type: llm.ChunkToolCallDelta, Index: 1, ID: "t1", ArgumentsDelta: []string{`{"to":"`, "zoë@", "example.c", `om"}`}[i]})
	}
	for _, piece := range []string{"", "zoë", "@example", ".com"} {
		chunks = append(chunks, nativeDelta(2, `{"type":"input_json_delta","partial_json":"`+piece+`"}`))
	}
	s.attempt(append(chunks,
		llm.Chunk{Type: llm.ChunkBlockEnd, Block: new(llm.Text("zoë@example.com"))},
		llm.Chunk{Type: llm.ChunkBlockEnd, Index: 1, Block: &call}, finish(llm.FinishToolCalls))...)
	return s.fork().log
}

func TestAnEditOfAPackedFileIsInEveryForm(t *testing.T) {
	packed := packedFile(mailSession(t), false)
	equal(t, "the places of the address", strings.Count(packed, "zoë@example.com"), 3)
	equal(t, "the places of a part of it", strings.Count(packed, "zo"), 3)
	for _, edit := range []string{"", "世", "a much longer 🙂 text than there was before"} {
		edited := strings.ReplaceAll(packed, "zoë@example.com", edit)
		for _, file := range []string{edited, unpacked(t, edited)} {
			if err := events.Verify(read(file)).Err(); err != nil {
				t.Errorf("%v in\n%s", err, file)
			}
		}
		var text, arguments, native string
		log := chunkByChunk(collect(t, read(edited)))
		for _, e := range log {
			if run, ok := e.Data.(*events.Run); ok {
				c := run.Chunks[0]
				text, arguments = text+c.Text, arguments+c.ArgumentsDelta
				if c.Native != nil {
					native += strings.TrimSuffix(strings.TrimPrefix(string(c.Native.JSON), `{"type":"input_json_delta","partial_json":"`), `"}`)
				}
			}
		}
		message, want := log[len(log)-1].Data.(*events.Message).Message, `{"to":"`+edit+`"}`
		equal(t, "the deltas and the message", []string{text, arguments, native, message.Text(), message.ToolCalls()[0].Arguments}, []string{edit, want, edit, edit, want})
	}
}

func TestADamagedPackedLineIsRefusedByItsNumber(t *testing.T) {
	packed := packedFile(mailSession(t), true)
	for _, c := range []struct {
		old, edit string
		line      int
		want      string
	}{
		{`"lengths":[2]`, `"lengths":[-2]`, 5, "out of range"},
		{`"lengths":[2]`, `"lengths":"2"`, 5, "assistant/chunk"},
		{`"text":"","lengths"`, `"text":"x","lengths"`, 5, "its text twice"},
		{`"member":"partial_json",`, ``, 5, "no text for its lengths"},
		{`"block-end","index":0`, `"block-end","index":7`, 5, "no delta has its text"},
		{`}]},"packed"`, `}],"dt":[1]},"packed"`, 5, "15 chunks and 1 gaps"},
		{`{"type":"finish",`, `{`, 5, "no type"},
		{`{"type":"assistant/message"`, `{"type":"assistant/chunk","data":{"turn":1,"step":1,"attempt":1,"chunk":{"type":"usage"}}}` + "\n" + `{"type":"assistant/message"`, 7, "must follow"},
		{`"packed":true}`, `"packed":true,"same":["tools"]}`, 3, `the same "tools"`},
		{`"packed":true}`, `"packed":true,"same":1}`, 3, "same cannot be 1"},
	} {
		edited := strings.Replace(packed, c.old, c.edit, 1)
		breaches := events.Verify(read(edited)).Breaches
		if !slices.ContainsFunc(breaches, func(b events.Breach) bool { return b.Line == c.line && strings.Contains(b.Problem, c.want) }) {
			t.Errorf("breaches = %v, want %q at line %d of\n%s", breaches, c.want, c.line, edited)
		}
	}
	_, err := events.ParseLine([]byte(`{"type":"assistant/chunk","packed":true,"data":{"attempt":1}}`))
	wantError(t, err, "no chunks")
}

func TestWhatDisagreesWithItsLogIsPackedInFull(t *testing.T) {
	for _, edit := range [][2]string{
		{`"content":[{"type":"text","text":"zo`, `"content":[{"type":"text","text":"Zo`},
		{`"sourceEventSeqs":[3,`, `"sourceEventSeqs":[`},
		{`"inputSeqs":[0],"route":"main"`, `"inputSeqs":[0],"route":"main","toolsSeq":0`},
		{`"attempt":1,"chunk":{"type":"finish"`, `"chunk":{"type":"finish"`},
	} {
		whole := fileOf(mailSession(t))
		file := strings.Replace(whole, edit[0], edit[1], 1)
		equal(t, "the edit was made", file != whole, true)
		equal(t, "the file, unpacked", unpacked(t, packedFile(collect(t, read(file)), true)), file)
	}
	harness := collect(t, read(harnessLog))
	equal(t, "a Harness log", packedFile(harness, false), fileOf(harness))
}

func TestAPackerHoldsChunksUntilTheirAttemptIsConcluded(t *testing.T) {
	s := newSession(t)
	s.ask(user("hi"))
	s.attempt(delta("\xe4\xb8"), delta("\x96"), delta(strings.Repeat("long", 20<<10)), finish(llm.FinishStop))
	var p events.Packer
	var file []byte
	for _, e := range s.log {
		file = must(p.Append(file, e))
		equal(t, "something is held after "+string(e.Type()), p.Held() > 0, e.Type() == events.TypeChunk)
	}
	equal(t, "the file, unpacked", unpacked(t, string(file)), fileOf(s.log))
	run := must(events.ParseLine([]byte(strings.Split(string(file), "\n")[4])))
	equal(t, "the chunks' line", fileOf([]events.Event{run}), strings.Join(strings.SplitAfter(fileOf(s.log), "\n")[4:8], ""))
}

func TestPackingReportsWhatCannotBeWritten(t *testing.T) {
	broken := llm.Native{Dialect: "anthropic", JSON: "{"}
	chunks := events.Event{Data: &events.Run{Attempt: 1, Chunks: []llm.Chunk{{Type: llm.ChunkBlockStart, Native: &broken}}}}
	request := events.Event{Data: &events.Request{SystemBlocks: []llm.Block{{Native: broken}}}}
	for _, log := range [][]events.Event{{chunks}, {chunks, request}, {request}, {{Data: &events.Header{ID: "s", Version: 2, Seed: []byte("no seed")}}}} {
		if err := (&events.Packer{Unnumbered: true}).WriteLog(new(strings.Builder), logOf(log...)); err == nil {
			t.Errorf("no error for %v", log)
		}
	}
}

func FuzzPackedFile(f *testing.F) {
	f.Add(packedFile(mailSession(f), false))
	f.Add(packedFile(sample(f).log, true))
	f.Fuzz(func(t *testing.T, file string) {
		var log []events.Event
		for e, err := range read(file) {
			if _, damaged := errors.AsType[*events.LineError](err); damaged {
				return
			}
			log = append(log, must(e, err))
		}
		if once := fileOf(log); events.Verify(read(once)).Err() == nil {
			equal(t, "the file, packed and unpacked", unpacked(t, packedFile(collect(t, read(once)), true)), unpacked(t, once))
		}
	})
}
