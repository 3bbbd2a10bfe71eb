package openaichat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// agrees feeds one parser the lines in turn, and holds each event to that of a parser which has seen nothing else.
// It returns how many of them were taken from a pattern.
func agrees(t *testing.T, lines ...string) (repeats int) {
	t.Helper()
	var p parser
	for _, line := range lines {
		if _, ok := p.pattern.match([]byte(line)); ok {
			repeats++
		}
		got, err := p.parse([]byte(line))
		want, wantErr := new(parser).parse([]byte(line))
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(content{})); diff != "" || (err == nil) != (wantErr == nil) {
			t.Fatalf("%s: %v, want %v\n%s", line, err, wantErr, diff)
		}
	}
	return repeats
}

func fill(template string, texts ...string) (lines []string) {
	for _, text := range texts {
		lines = append(lines, strings.ReplaceAll(template, "…", text))
	}
	return lines
}

var templates = []string{
	`{"id":"x","choices":[{"index":0,"delta":{"content":"…"},"finish_reason":null}]}`,
	`{"choices": [{"delta": {"content": null, "reasoning_content": "…"}}]}`,
	`{"choices":[{"delta":{"content":"","reasoning":"…"}}],"usage":{"prompt_tokens":3}}`,
	`{"choices":[{"delta":{"tool_calls":[{"index":1,"function":{"arguments":"…"}}]}}]}`,
}

func TestEventsThatRepeatAreParsedOnce(t *testing.T) {
	for _, template := range templates {
		lines := fill(template, "a", "b", "c", `\n`, "é", "", "\t", `a","refusal":"b`, `a\`, "\xff", "d")
		if repeats := agrees(t, lines...); repeats != 4 {
			t.Errorf("%s: %d repeats, want the four plain texts after the first two", template, repeats)
		}
	}
}

func TestAStringThatIsNotThePieceIsNoPattern(t *testing.T) {
	for _, template := range []string{
		`{"id":"…","choices":[{"delta":{"content":"a"}}]}`,
		`{"choices":[{"delta":{"reasoning":"…","reasoning_details":[{"text":"…"}]}}]}`,
		`{"choices":[{"delta":{"content":"…"}},{"index":1}]}`,
		`{"…":1,"choices":[{"delta":{"content":"a"}}]}`,
	} {
		if repeats := agrees(t, fill(template, "a", "a", "b", "c", "a", "d")...); repeats != 0 {
			t.Errorf("%s: %d repeats", template, repeats)
		}
	}
}

func TestAPatternIsFoundAfterManyUniqueEvents(t *testing.T) {
	var lines []string
	for i := range 5 * patience {
		lines = append(lines, fmt.Sprintf(`{"id":"%d","choices":[{"delta":{"content":"t%d"}}]}`, min(i, 3*patience), i))
	}
	if agrees(t, lines...) == 0 {
		t.Error("no repeats")
	}
}

func FuzzParserAgreesWithItself(f *testing.F) {
	for _, template := range templates {
		f.Add(template, "a\nb\nc\ncontent\n,\nx")
	}
	f.Fuzz(func(t *testing.T, template, texts string) {
		agrees(t, fill(template, strings.Split(texts, "\n")...)...)
	})
}
