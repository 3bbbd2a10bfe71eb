//go:build unix

package format

import (
	"os"
	"testing"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// recording1 is what bustest recorded in format 1: two sessions with one request, of which the second was retried.
	recording1 = "testdata/1/recording"
	// The recorder's file of a run with a cut stream, reasoning and a tool call, and that session's export.
	packedFile2 = "testdata/2/packed.jsonl"
	export2     = "testdata/2/export.jsonl"
)

func TestARecordingOfFormat1(t *testing.T) {
	t.Parallel()
	kit := bustest.Start(t, bustest.Recording(recording1))
	first, second := kit.Ask(t, "Roll a die."), kit.Ask(t, "Roll a die.")
	if first.Text() != "Six." || second.Text() != "One." || second.Attempts != 2 {
		t.Errorf("the replay gave %+v, then %+v", first, second)
	}
}

func TestAPackedFileOfFormat2(t *testing.T) {
	t.Parallel()
	s := newSite(t, mock.Config{})
	export, err := os.ReadFile(export2)
	s.must(err)
	if unpacked := s.unpacked(packedFile2); unpacked != string(export) {
		t.Errorf("it unpacks as\n%s", unpacked)
	}
	report, _ := s.run(0, "verify", packedFile2)
	s.wantIn("the report", report, "2 calls, 2 messages")
	analysis, _ := s.run(0, "explain", packedFile2)
	s.wantIn("the analysis", analysis, "1 retry (TRANSPORT)", "get_weather")

	kit := bustest.Start(t, bustest.Recording(packedFile2))
	outcome, err := askForWeather(s.ctx, kit.Session())
	s.must(err)
	if retries := kit.Events(t, outcome.Session, events.TypeRetry); outcome.Text() != "No coat: it is 21 °C." || len(retries) != 1 {
		t.Errorf("the replay gave %+v after %d retries", outcome, len(retries))
	}
}
