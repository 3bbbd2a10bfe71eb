package events_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
)

func TestACloudEventsAttributes(t *testing.T) {
	s := newSession(t)
	s.add(must(events.NewCustom("app/note", []int{1})))
	note := must(events.Seal(s.log[1]))
	want := map[string]any{
		"specversion": "1.0", "id": "s1:0:1800000000000", "source": "/prod", "subject": "s1", "type": "app/note", "time": "2027-01-15T08:00:00Z",
		"datacontenttype": "application/json", "data": []any{1.0},
	}
	equal(t, "inline", valuesOf(t, string(must(note.Marshal("prod"))))[0], want)

	note.DataRef, want["dataref"] = "nats-object:b/s1/x", "nats-object:b/s1/x"
	delete(want, "data")
	body := must(note.Marshal("prod"))
	equal(t, "by reference", valuesOf(t, string(body))[0], want)
	equal(t, "the reference", must(events.ParseEnvelope(body)).DataRef, note.DataRef)
	equal(t, "a header's id", valuesOf(t, string(must(must(events.Seal(s.log[0])).Marshal("prod"))))[0]["id"], any("s1:session:1800000000000"))
}

func TestAHarnessAttributeThatIsNoObjectAddsNothingToALine(t *testing.T) {
	body := `{"specversion":"1.0","id":"s1:0","source":"/x","subject":"s1","type":"turn/end","seq":0,"harness":"},{","data":{"turn":1}}`
	e := must(must(events.ParseEnvelope([]byte(body))).Open())
	equal(t, "the line", fileOf([]events.Event{e}), `{"type":"turn/end","seq":0,"data":{"turn":1}}`+"\n")
}

func TestARunOfSeveralChunksIsWrittenWholeEvenIfMarkedAsTheHarnesss(t *testing.T) {
	body := `{"specversion":"1.0","id":"s1:0","source":"/x","subject":"s1","type":"assistant/chunk","seq":0,"harness":"{}","data":{"chunks":[{"type":"usage"},{"type":"usage"}]}}`
	e := must(must(events.ParseEnvelope([]byte(body))).Open())
	equal(t, "lines", strings.Count(fileOf([]events.Event{e}), "\n"), 2)
}

func TestWhatIsNoEventOfALogIsRefused(t *testing.T) {
	const good = `{"specversion":"1.0","id":"s1:0","source":"/llmbus","subject":"s1","type":"assistant/chunk","seq":0,"datacontenttype":"application/json","data":{"chunks":[{"type":"usage"}]}}`
	open := func(body string) error {
		envelope, err := events.ParseEnvelope([]byte(body))
		if err == nil {
			_, err = envelope.Open()
		}
		return err
	}
	if err := open(good); err != nil {
		t.Fatal(err)
	}
	for _, c := range [][3]string{
		{good, "hello", "not a CloudEvent"},
		{`"id":"s1:0",`, ``, "not a CloudEvent"},
		{`"1.0"`, `"2.0"`, "not a CloudEvent"},
		{`"seq":0,`, ``, "no valid seq"},
		{`"seq":0`, `"seq":-1`, "no valid seq"},
		{`"subject":"s1"`, `"subject":"a.b"`, "bad session id"},
		{`[{"type":"usage"}]`, `[]`, "no chunks"},
		{`[{"type":"usage"}]`, `7`, "assistant/chunk: "},
		{`"usage"`, `"usage","reason":{"kind":"stop"}`, "has a reason"},
	} {
		wantError(t, open(strings.Replace(good, c[0], c[1], 1)), c[2])
	}
	if _, err := events.DecodeData(events.TypeHeader, []byte(`{"version":1000}`)); !errors.Is(err, events.ErrNewerFormat) {
		t.Errorf("a newer header gives %v", err)
	}
}

func TestASeqThatNoCloudEventHoldsIsRefused(t *testing.T) {
	last := events.Envelope{Event: events.Event{Session: "s1", Seq: math.MaxInt32}, Type: "app/note", Raw: []byte("1")}
	equal(t, "the last seq", must(events.ParseEnvelope(must(last.Marshal("prod")))).Seq, last.Seq)
	last.Seq++
	if body, err := last.Marshal("prod"); err == nil {
		t.Errorf("wrote %s", body)
	}
}
