package mock_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

const corpus = "../../shared/corpus"

// shapes is a set of JSON paths, each with the type of its value and the tags of the objects above it.
type shapes map[string]bool

func (s shapes) add(path string, v any) {
	switch v := v.(type) {
	case nil:
	case map[string]any:
		for _, key := range []string{"type", "@type"} {
			if tag, ok := v[key].(string); ok && !strings.HasSuffix(path, ".error") {
				path += "<" + tag + ">"
			}
		}
		s[path+" object"] = true
		for key, field := range v {
			if key != "args" { // the tool's own
				s.add(path+"."+key, field)
			}
		}
	case []any:
		for _, item := range v {
			s.add(path+"[]", item)
		}
	default:
		s[fmt.Sprintf("%s %T", path, v)] = true
	}
}

func captures(t *testing.T, pattern string) (texts []string) {
	names, _ := filepath.Glob(filepath.Join(corpus, pattern))
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	if len(texts) == 0 {
		t.Skipf("no captures at %s", corpus)
	}
	return texts
}

func TestEveryStreamedFieldOccursInARealCapture(t *testing.T) {
	steps := []mock.Step{mock.Success, mock.ReasoningSuccess, mock.ToolCallSuccess, mock.ReasonThenCallTool("f", "{}"), mock.MaxTokens, mock.Empty}
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		captured := shapes{}
		for _, stream := range captures(t, "streams/"+string(d)+"/*.sse") {
			for _, data := range payloads(stream) {
				// The closing events of Responses share one shape.
				captured.add("", decode[any](strings.Replace(data, "response.incomplete", "response.completed", 1)))
			}
		}
		s, sent := mock.Start(t, steps...), shapes{}
		for range steps {
			for _, data := range payloads(post(t, s, d, "m").body) {
				sent.add("", decode[any](strings.Replace(data, "response.incomplete", "response.completed", 1)))
			}
		}
		sent.mustBeIn(t, captured)
	})
}

func TestEveryErrorFieldOccursInARealCapture(t *testing.T) {
	steps := []mock.Step{mock.RateLimit, mock.ServerError, mock.AuthError, mock.ContextOverflow, mock.QuotaExceeded}
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		captured := shapes{}
		for _, file := range captures(t, "errors/"+string(d)+"/*.json") {
			captured.add("", decode[any](decode[struct{ Body string }](file).Body))
		}
		s, sent := mock.Start(t, steps...), shapes{}
		for range steps {
			sent.add("", decode[any](post(t, s, d, "m").body))
		}
		sent.mustBeIn(t, captured)
	})
}

func (s shapes) mustBeIn(t *testing.T, captured shapes) {
	if len(s) < 3 {
		t.Fatalf("the mock sent only %v", s)
	}
	for shape := range s {
		if !captured[shape] {
			t.Errorf("no capture has %s", shape)
		}
	}
}
