package events_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

const (
	headerLine  = `{"type":"session","version":1,"id":"s1","createdAt":5}` + "\n"
	harnessLine = `{"type":"session","version":0,"id":"{{sessionId}}","createdAt":0,"cwd":"/w"}` + "\n"
)

func chunkLine(seq int, chunk string) string {
	return fmt.Sprintf(`{"type":"assistant/chunk","seq":%d,"time":9,"data":{"turn":1,"step":1,"attempt":1,"chunk":%s}}`+"\n", seq, chunk)
}

const textDelta = `{"type":"text-delta","index":0,"text":"a"}`

// compressed puts each line in a frame of its own, as DeepSeek Harness does with each write.
func compressed(file string) string {
	encoder := must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest)))
	var frames []byte
	for line := range strings.Lines(file) {
		frames = encoder.EncodeAll([]byte(line), frames)
	}
	return string(frames)
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	log := sample(t).log
	clean := fileOf(log)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf))
	}
	for name, file := range map[string]string{
		"clean":            clean,
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark":  "\ufeff" + clean,
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"blank lines":      "\n" + strings.ReplaceAll(clean, "\n", "\n \t\n") + "\n",
		"indented":         strings.ReplaceAll(clean, "\n", " \n\t"),
		"no final newline": strings.TrimSuffix(clean, "\n"),
		"spaced JSON":      strings.ReplaceAll(clean, `,"data":{`, `, "data": { `),
		"escaped":          strings.ReplaceAll(strings.ReplaceAll(clean, "🙂", `\ud83d\ude42`), "assistant/", `assistant\/`),
		"zstd":             compressed(clean),
		"zstd of a save":   compressed("\ufeff" + crlf),
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, "read at once", chunkByChunk(collect(t, read(file))), chunkByChunk(log))
			slowly := events.ReadFile(iotest.OneByteReader(strings.NewReader(file)))
			equal(t, "read byte by byte", chunkByChunk(collect(t, slowly)), chunkByChunk(log))
		})
	}
}

func TestADamagedFileIsRefusedWithItsLine(t *testing.T) {
	good := headerLine + chunkLine(0, textDelta)
	packed := func(fields string) string { return harnessLine + `{"type":"text-chunks",` + fields + "}" }
	for _, c := range []struct {
		file string
		line int
		want string
	}{
		{"", 1, "empty"},
		{"\n \n", 1, "empty"},
		{chunkLine(0, textDelta), 1, "want the header"},
		{"{\n  \"type\": \"session\"\n}", 1, "not one whole event"},
		{"[" + headerLine, 1, "not a JSON object"},
		{strings.Repeat("\x00", 1<<20), 1, "not a JSON object"},
		{must(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(good)), 1, "byte-order mark"},
		{`{"type":"session","version":1,"id":"a.b"}`, 1, "bad session id"},
		{`{"type":"session","version":"one"}`, 1, "session: "},
		{`{"type":"session","version":-1}`, 1, "negative"},
		{`{"type":"session","version":1,"id":"a","createdAt":-4}`, 1, "out of range"},
		{`{"type":"session","version":1,"id":"a","seed":"AA=="}`, 1, "has no seed"},
		{good + headerLine, 3, "second header"},
		{good + "\r\n\r\n" + chunkLine(1, textDelta)[:70], 5, "not one whole event"},
		{good + "<<<<<<< HEAD\n", 3, "not a JSON object"},
		{good + strings.TrimSpace(chunkLine(1, textDelta)) + chunkLine(2, textDelta), 3, "not one whole event"},
		{good + chunkLine(1, `{"type":"text-delta","index":0,"text":"caf`+"\xe9"+`"}`), 3, "not UTF-8"},
		{good + chunkLine(1, `{"type":"text-delta","index":0,"text":"\x"}`), 3, "JSON"},
		{good + chunkLine(2, textDelta), 3, "seq 2 is out of order: want 1"},
		{good + chunkLine(0, textDelta), 3, "seq 0 is out of order: want 1"},
		{good + chunkLine(1<<31, textDelta), 3, "out of range"},
		{good + chunkLine(1, `{"type":"finish"}`), 3, "has a reason"},
		{good + chunkLine(1, `null`), 3, "no type"},
		{good + chunkLine(1, `"text"`), 3, "assistant/chunk: "},
		{good + `{"seq":1,"data":{}}`, 3, "no type"},
		{good + `{"type":"user/message","seq":1}`, 3, "no data"},
		{good + `{"type":"user/message","seq":1,"data":null}`, 3, "no data"},
		{good + `{"type":"user/message","seq":1,"data":[]}`, 3, "user/message: "},
		{good + `{"type":"session/pruned","data":{}}`, 3, "tombstone"},
		{harnessLine + `{"type":"assistant/message","data":{"turn":"one"}}`, 2, "assistant/message: "},
		{packed(`"data":{"texts":"a"}`), 2, "text-chunks: 0 deltas"},
		{packed(`"data":{"texts":["a",{}],"dt":[1]}`), 2, "delta 2 is not a string"},
		{packed(`"data":{"texts":["a","b"],"dt":[0.5]}`), 2, "dt cannot hold 0.5"},
		{good + `{"type":"assistant/message","data":{},"sourceEventSeqs":"all"}`, 3, `sourceEventSeqs cannot be "all"`},
		{good + `{"type":"app/note","seq":"1","data":{}}`, 3, `seq cannot be "1"`},
		{good + `{"type":"app/note","seq":1,"seq":2,"data":{}}`, 3, "duplicate"},
		{packed(`"data":{"texts":["a","b"],"dt":[]}`), 2, "2 deltas and 0 gaps"},
		{packed(`"seq0":0,"time0":5,"data":{"texts":["a","b"],"dt":[-6]}`), 2, "out of range"},
		{packed(`"seq0":3,"time0":5,"data":{"texts":["a"],"dt":[]}`), 2, "want 0"},
		{compressed(good) + compressed(chunkLine(1, textDelta))[:20], 3, "unexpected EOF"},
	} {
		var first error
		for _, first = range read(c.file) {
			if first != nil {
				break
			}
		}
		damage, ok := errors.AsType[*events.LineError](first)
		if !ok || damage.Line != c.line || !strings.Contains(first.Error(), c.want) || errors.Is(first, events.ErrNewerFormat) {
			t.Errorf("%.200q\ngives %v, want line %d and %q", c.file, first, c.line, c.want)
		}
	}
}

func TestANewerFormatIsRefusedWhateverItsHeaderHolds(t *testing.T) {
	for _, header := range []string{`"version":3,"id":"s1"`, `"id":{},"createdAt":"today","seq":"x","version":3`} {
		var errs []error
		for _, err := range read(`{"type":"session",` + header + "}\n" + chunkLine(0, textDelta)) {
			errs = append(errs, err)
		}
		if len(errs) != 1 || !errors.Is(errs[0], events.ErrNewerFormat) {
			t.Errorf("%s gives %v", header, errs)
		}
	}
}

func TestReadingGoesOnAfterDamageInOrder(t *testing.T) {
	var got []string
	for e, err := range read(headerLine + chunkLine(0, textDelta) + "junk\n" + chunkLine(2, textDelta) + chunkLine(4, textDelta) + headerLine + chunkLine(0, textDelta)) {
		if damage, ok := errors.AsType[*events.LineError](err); ok {
			got = append(got, fmt.Sprint("damage@", damage.Line))
		} else {
			got = append(got, fmt.Sprint(e.Seq, "@", e.Line))
		}
	}
	equal(t, "what is read", strings.Join(got, " "), "-1@1 0@2 damage@3 2@4 damage@5 4@5 damage@6")
}

func TestChunksComeInBoundedRunsThatEndAtAFinish(t *testing.T) {
	lengths := func(file string) (all []int) {
		for _, e := range collect(t, read(headerLine+file))[1:] {
			all = append(all, len(e.Data.(*events.Run).Chunks))
		}
		return all
	}
	repeated := func(n int, chunk string) string {
		var lines strings.Builder
		for seq := range n {
			lines.WriteString(chunkLine(seq, chunk))
		}
		return lines.String()
	}
	second := func(old, with string) string {
		return chunkLine(0, textDelta) + strings.Replace(chunkLine(1, textDelta), old, with, 1)
	}
	equal(t, "many", lengths(repeated(1100, textDelta)), []int{512, 512, 76})
	equal(t, "large", lengths(repeated(5, `{"type":"text-delta","index":0,"text":"`+strings.Repeat("x", 100<<10)+`"}`)), []int{2, 2, 1})
	equal(t, "finish", lengths(chunkLine(0, textDelta)+chunkLine(1, `{"type":"finish","reason":{"kind":"stop"}}`)+chunkLine(2, textDelta)), []int{2, 1})
	equal(t, "an earlier time", lengths(second(`"time":9`, `"time":3`)), []int{2})
	for old, with := range map[string]string{`"turn":1`: `"turn":2`, `"step":1`: `"step":2`, `"attempt":1`: `"attempt":2`, `,"time":9`: ``, `"time":9`: `"time":99000000000000`, `{`: "\n{"} {
		equal(t, "after "+with, lengths(second(old, with)), []int{1, 1})
	}
	equal(t, "a long packed row", lengths(`{"type":"text-chunks","data":{"dt":[`+strings.Repeat("1,", 598)+`1],"texts":[`+strings.Repeat(`"a",`, 599)+`"a"]}}`), []int{512, 88})
}

type countingReader struct {
	io.Reader
	bytes int
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes += n
	return n, err
}

func TestAFileIsReadNoFurtherThanItsEventsAreUsed(t *testing.T) {
	source := &countingReader{Reader: strings.NewReader(longFile(t, 1, 20_000))}
	for e, err := range events.ReadFile(source) {
		if must(e, err).Type() == events.TypeChunk {
			break
		}
	}
	if source.bytes > 256<<10 {
		t.Errorf("the first run took %d bytes of the file", source.bytes)
	}
}

func TestAFailedReadIsNotTakenForDamage(t *testing.T) {
	file := headerLine + chunkLine(0, textDelta)
	for _, part := range []string{"", file[:len(file)-9], compressed(headerLine), compressed(file)[:100]} {
		report := events.Verify(events.ReadFile(io.MultiReader(strings.NewReader(part), iotest.ErrReader(io.ErrClosedPipe))))
		if !errors.Is(report.Unread, io.ErrClosedPipe) || len(report.Breaches) > 0 {
			t.Errorf("after %q: %v", part, report.Err())
		}
	}
}

func TestReadPathNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "session.jsonl")
	firstError := func(path string) error {
		for _, err := range events.ReadPath(path) {
			if err != nil {
				return err
			}
		}
		return nil
	}
	if err := firstError(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	if err := firstError(dir); !errors.As(err, new(*fs.PathError)) || errors.As(err, new(*events.LineError)) {
		t.Errorf("a folder gives %v", err)
	}
	if err := os.WriteFile(path, []byte(headerLine+"junk"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantError(t, firstError(path), path+": line 2: ")
}

func TestParseLineRefusesWhatItCannotReadAlone(t *testing.T) {
	for line, want := range map[string]string{"": "not a JSON object", `{"type":"text-chunks","data":{"texts":["a"]}}`: "packed"} {
		_, err := events.ParseLine([]byte(line))
		wantError(t, err, want)
	}
}

func TestWhateverIsWrittenCanBeReadAgain(t *testing.T) {
	s := newSession(t)
	s.add(&events.Custom{Type: "app/raw", Data: []byte("{\n\"text\": \"caf\xe9\"\r\n}")}, &events.Custom{Type: "app/nothing"})
	s.ask(user("caf\xe9"))
	last := finish(llm.FinishStop)
	last.ReplayState = &llm.ReplayState{Response: []byte("[\n\"\xff\"]")}
	s.attempt(delta("caf\xe9"), last)
	if err := events.Verify(read(fileOf(s.log))).Err(); err != nil {
		t.Error(err)
	}
}

func TestDataThatIsNoJSONIsNotWritten(t *testing.T) {
	last := finish(llm.FinishStop)
	last.ReplayState = &llm.ReplayState{Response: []byte("{")}
	for _, d := range []events.Data{&events.Custom{Type: "x", Data: []byte("{")}, &events.Run{Chunks: []llm.Chunk{last}}, &events.Header{Seed: []byte("junk")}} {
		if _, err := events.AppendLines(nil, events.Event{Data: d}); err == nil {
			t.Errorf("%s was written", d.EventType())
		}
		if _, err := events.Seal(events.Event{Data: d}); err == nil && d.EventType() != events.TypeHeader {
			t.Errorf("%s was sealed", d.EventType())
		}
	}
	equal(t, "a tombstone's lines", fileOf([]events.Event{{Data: &events.Pruned{Length: 3}}}), "")
}

// longFile has that many calls with that many chunks each.
func longFile(t testing.TB, calls, chunks int) string {
	s := newSession(t)
	var file strings.Builder
	for range calls {
		s.ask(user("Go on."))
		s.add(s.nextAttempt())
		words := slices.Repeat([]llm.Chunk{delta(" the"), delta(" quick"), delta(".\n"), delta(" word"), delta(" café")}, 20)
		for range chunks / len(words) {
			s.add(s.Call.NewRun(words...))
		}
		s.add(s.Call.NewRun(llm.Chunk{Type: llm.ChunkBlockEnd, Block: &s.Call.Reply().Content[0]}, usage(chunks), finish(llm.FinishStop)))
		s.add(s.ending())
		file.WriteString(fileOf(s.log))
		s.log = nil
	}
	return file.String()
}

func BenchmarkMillionChunks(b *testing.B) {
	const total = 1_000_000
	for _, calls := range []int{2, 5000} {
		// On disk, because a large heap of the benchmark's own would hide what collecting garbage costs.
		path := filepath.Join(b.TempDir(), "session.jsonl")
		if err := os.WriteFile(path, []byte(longFile(b, calls, total/calls)), 0o600); err != nil {
			b.Fatal(err)
		}
		measure := func(name string, use func() error) {
			b.Run(fmt.Sprint(name, "/calls=", calls), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := use(); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(total*float64(b.N)/b.Elapsed().Seconds(), "chunks/s")
			})
		}
		measure("verify", func() error { return events.Verify(events.ReadPath(path)).Err() })
		measure("read", func() (err error) {
			for _, err = range events.ReadPath(path) {
				if err != nil {
					break
				}
			}
			return err
		})
	}
}
