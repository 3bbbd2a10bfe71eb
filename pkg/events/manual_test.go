package events_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/pkg/events"
)

func TestTheManualsExamplesAreReal(t *testing.T) {
	page := string(must(os.ReadFile("../../docs/events.md")))
	examples := regexp.MustCompile("(?s)```json\\s(.*?)```").FindAllStringSubmatch(page, -1)
	if len(examples) != 3 {
		t.Fatalf("%d examples, want an envelope, a file and its packed end", len(examples))
	}
	envelope, file := examples[0][1], examples[1][1]
	written := must(must(events.Seal(must(must(events.ParseEnvelope([]byte(envelope))).Open()))).Marshal(events.DefaultNamespace))
	equal(t, "the envelope", valuesOf(t, string(written)), valuesOf(t, strings.Join(strings.Fields(envelope), "")))
	equal(t, "the file", valuesOf(t, fileOf(collect(t, read(file)))), valuesOf(t, strings.TrimSpace(file)))
	checkBreaches(t, "the file", events.Verify(read(file)), "")

	packed := strings.Join(strings.SplitAfter(file, "\n")[:4], "") + examples[2][1]
	equal(t, "the packed file", valuesOf(t, packedFile(collect(t, read(packed)), false)), valuesOf(t, strings.TrimSpace(packed)))
	checkBreaches(t, "the packed file", events.Verify(read(packed)), "")

	last := strings.LastIndex(file, "Hello")
	err := events.Verify(read(file[:last] + "Howdy" + file[last+len("Hello"):])).Err()
	if err == nil || !strings.Contains(page, err.Error()) {
		t.Errorf("the manual does not show the breach as it is worded: %v", err)
	}
}
