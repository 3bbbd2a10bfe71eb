package compare_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/llmbus/llmbus/internal/compare"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestDifferences(t *testing.T) {
	t.Parallel()
	says := func(text string) compare.Call { return compare.Call{Finish: llm.FinishStop, Text: text} }
	calls := func(arguments ...string) compare.Call {
		c := compare.Call{Finish: llm.FinishToolCalls}
		for _, a := range arguments {
			c.ToolCalls = append(c.ToolCalls, compare.ToolCall{Name: "f", Arguments: a})
		}
		return c
	}
	fails := func(code llm.Code, message string) compare.Call {
		return compare.Call{Failure: &llm.Failure{Code: code, Message: message}}
	}
	for _, c := range []struct {
		a, b compare.Call
		want string
	}{
		{calls(`{"a":1,"b":"é"}`, ``), calls(`{}`, `{"b":"\u00e9", "a":1.0}`), "[]"},
		{calls(`{"id":9007199254740993}`), calls(`{"id":9007199254740992}`), "[tools]"},
		{calls(`{}`, `{}`), calls(`{}`), "[tools]"},
		{calls(`free text`), calls(`free  text`), "[tools]"},
		{calls(`{}`), says("No."), "[tools text]"},
		{says(`{"a":1}`), says(`{ "a": 1 }`), "[]"},
		{says("Yes"), compare.Call{Finish: llm.FinishMaxTokens, Text: "Ye"}, "[outcome text]"},
		{says("Yes"), fails(llm.CodeServer, ""), "[outcome]"},
		{fails(llm.CodeServer, "a"), fails(llm.CodeServer, "b"), "[]"},
	} {
		report := compare.Sessions([]compare.Session{{Calls: []compare.Call{c.a}}}, []compare.Session{{Calls: []compare.Call{c.b}}})
		if got := fmt.Sprint(report.Calls[0].Differences); got != c.want {
			t.Errorf("%+v and %+v differ in %s, want %s", c.a, c.b, got, c.want)
		}
	}
}

func TestSessionsFindTheirCounterparts(t *testing.T) {
	t.Parallel()
	named := func(name string, s compare.Session) compare.Session {
		s.Name, s.Calls = name, []compare.Call{{ID: name}}
		return s
	}
	a := []compare.Session{
		named("a1", compare.Session{Path: "x", ID: "s"}), named("a2", compare.Session{Path: "y", ID: "s"}),
		named("a3", compare.Session{Prompt: "Hi"}), named("a4", compare.Session{Prompt: "Bye"}),
		named("a7", compare.Session{Path: "1", Prompt: "Oslo"}), named("a8", compare.Session{Path: "2", Prompt: "Rome"}),
		named("a9", compare.Session{Path: "3", Prompt: "Rome"}),
	}
	b := []compare.Session{
		named("b3", compare.Session{Prompt: "Hi"}), named("b2", compare.Session{ID: "s"}),
		named("b1", compare.Session{Path: "x", ID: "s"}), named("b5", compare.Session{}), named("b6", compare.Session{}),
		named("b9", compare.Session{Path: "3", Prompt: "Rome"}), named("b8", compare.Session{Path: "1", Prompt: "Rome"}),
		named("b7", compare.Session{Path: "2", Prompt: "Oslo"}),
	}
	var got []string
	for _, p := range compare.Sessions(a, b).Calls {
		if p.A != nil && p.B != nil {
			got = append(got, p.A.ID+p.B.ID)
		} else {
			got = append(got, fmt.Sprint(p.Session, p.Differences))
		}
	}
	if want := []string{"a1b1", "a2b2", "a3b3", "a4[only-in-a]", "a7b7", "a8b8", "a9b9", "b5[only-in-b]", "b6[only-in-b]"}; !slices.Equal(got, want) {
		t.Errorf("the pairs are %v, want %v", got, want)
	}
}
