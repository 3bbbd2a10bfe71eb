package events_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
)

func FuzzReadFile(f *testing.F) {
	for _, file := range []string{fileOf(sample(f).log), harnessLog} {
		header, _, _ := strings.Cut(file, "\n")
		f.Add(file)
		for line := range strings.Lines(file) {
			f.Add(header + "\n" + line)
		}
	}
	f.Add(compressed(harnessLog))
	f.Fuzz(func(t *testing.T, file string) {
		report := events.Verify(read(file))
		var log []events.Event
		for e, err := range read(file) {
			if err != nil {
				if !errors.As(err, new(*events.LineError)) || report.Err() == nil {
					t.Fatalf("reading gives %v, and verifying %v", err, report.Err())
				}
				return
			}
			log = append(log, e)
		}
		once := fileOf(log)
		equal(t, "the file, written twice", fileOf(collect(t, read(once))), once)
	})
}

// A space before the closing brace means nothing in JSON, and keeps a line from the reader's short cut.
func FuzzDeltaLine(f *testing.F) {
	f.Add(chunkLine(0, textDelta))
	f.Add(chunkLine(0, `{"type":"reasoning-delta","index":10,"text":"\"é\ud83d\ude42\ud83d\n"}`))
	f.Add(chunkLine(0, `{"type":"text-delta","index":01,"text":"a"}`))
	f.Add(chunkLine(0, `{"type":"text-delta","index":0,"text":"a\`))
	f.Add(`{"type":"assistant/chunk","data":{"turn":1,"step":2,"chunk":{"type":"tool-call-delta","index":2,"id":"t","name":"n","argumentsDelta":"{"}}}`)
	f.Fuzz(func(t *testing.T, line string) {
		line, closed := strings.CutSuffix(strings.TrimSpace(line), "}")
		if !closed || strings.ContainsAny(line, "\r\n") {
			return
		}
		outcome := func(line string) (log []events.Event, damaged bool) {
			for e, err := range read(headerLine + line) {
				log, damaged = append(log, e), damaged || err != nil
			}
			return log, damaged
		}
		quick, quickDamaged := outcome(line + "}")
		slow, slowDamaged := outcome(line + " }")
		equal(t, "damaged", quickDamaged, slowDamaged)
		if line[0:min(1, len(line))] == "{" && !slowDamaged {
			equal(t, "the event", quick, slow)
		}
	})
}

func FuzzParseLine(f *testing.F) {
	for line := range strings.Lines(fileOf(sample(f).log)) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		e, err := events.ParseLine([]byte(line))
		if err != nil {
			return
		}
		once := fileOf([]events.Event{e})
		equal(t, "the line, written twice", fileOf([]events.Event{must(events.ParseLine([]byte(once)))}), once)
	})
}

func FuzzParseEnvelope(f *testing.F) {
	s := sample(f)
	for _, e := range append(append(s.log, s.fork().log...), collect(f, read(harnessLog))...) {
		f.Add(must(must(events.Seal(e)).Marshal(events.DefaultNamespace)))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		envelope, err := events.ParseEnvelope(body)
		if err != nil {
			return
		}
		e, err := envelope.Open()
		if err != nil {
			return
		}
		// Whatever a consumer can decode, it can fold, verify and write.
		s := newSession(t)
		s.ask(user("hi"))
		s.add(s.nextAttempt())
		if err := s.Apply(e); err != nil && !errors.Is(err, events.ErrBreach) && !errors.Is(err, events.ErrOutOfOrder) {
			t.Errorf("Apply gives %v", err)
		}
		events.Verify(logOf(append(s.log, e)...))
		events.Verify(logOf(e))
		if lines, err := events.AppendLines(nil, e); err == nil && e.Type() != events.TypeHeader {
			valuesOf(t, string(lines))
		}
	})
}

func FuzzLabels(f *testing.F) {
	f.Add("query", "x=y")
	f.Fuzz(func(t *testing.T, key, value string) {
		labels := events.Labels{key: value}
		if labels.Validate() != nil {
			return
		}
		header := events.Event{Session: "s", Seq: events.NoSeq, Data: &events.Header{Version: 1, ID: "s", Labels: labels}}
		equal(t, "the labels, once stored", overTheBus(t, header), header)
	})
}
