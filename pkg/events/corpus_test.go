package events_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/llmbus/llmbus/pkg/events"
)

func eachCorpusLog(t *testing.T, test func(t *testing.T, path string)) {
	paths, _ := filepath.Glob("../../../shared/corpus/sessions/*/*.jsonl")
	if len(paths) == 0 {
		t.Skip("the corpus is absent")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path))+"/"+filepath.Base(path), func(t *testing.T) { test(t, path) })
	}
}

// valuesOf parses each line with another library than the reader's, and leaves out the seqs that a reader fills in.
func valuesOf(t *testing.T, file string) (lines []map[string]any) {
	t.Helper()
	for line := range strings.Lines(file) {
		var fields map[string]any
		if err := json.Unmarshal([]byte(line), &fields); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
		delete(fields, "seq")
		delete(fields, "seq0")
		lines = append(lines, fields)
	}
	return lines
}

func overTheBus(t testing.TB, e events.Event) events.Event {
	t.Helper()
	sealed, err := events.Seal(e)
	if err != nil {
		t.Fatal(err)
	}
	body, err := sealed.Marshal(events.DefaultNamespace)
	if err != nil {
		t.Fatal(err)
	}
	if sealed, err = events.ParseEnvelope(body); err != nil {
		t.Fatalf("%v in %s", err, body)
	}
	if e, err = sealed.Open(); err != nil {
		t.Fatalf("%v in %s", err, body)
	}
	return e
}

func checkNothingIsLost(t *testing.T, file []byte) {
	t.Helper()
	var rewritten []byte
	for e, err := range events.ReadFile(bytes.NewReader(file)) {
		if err != nil {
			t.Fatal(err)
		}
		arrived := overTheBus(t, e)
		if diff := cmp.Diff(e.Data, arrived.Data); diff != "" {
			t.Errorf("line %d changed on the bus:\n%s", e.Line, diff)
		}
		arrived.Packed = e.Packed
		if rewritten, err = events.AppendLines(rewritten, arrived); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(valuesOf(t, string(file)), valuesOf(t, string(rewritten))); diff != "" {
		t.Errorf("the file changed:\n%s", diff)
	}
}

func TestCorpusLogsLoseNothingOnTheBusOrInAFile(t *testing.T) {
	eachCorpusLog(t, func(t *testing.T, path string) {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		checkNothingIsLost(t, file)
	})
}

func TestEveryCorpusLogVerifiesButTheEditedOne(t *testing.T) {
	eachCorpusLog(t, func(t *testing.T, path string) {
		want := ""
		if strings.Contains(path, "edited-after-recording") {
			want = "13: turn 1 step 1 does not match|24: step 2 does not match|35: step 3 does not match|46: step 4 does not match"
		}
		checkBreaches(t, "as it is", events.Verify(events.ReadPath(path)), want)
		checkBreaches(t, "compressed", events.Verify(read(compressed(string(must(os.ReadFile(path)))))), want)
	})
}
