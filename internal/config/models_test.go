package config_test

import (
	"strings"
	"testing"

	"github.com/llmbus/llmbus/internal/config"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

const withModels = `routes:
  main: {dialect: openai-chat}
models:
  gpt-6.2-sol:
    context: 200000
    images: no
    efforts: [low, high]
    price:
      input: 1.10
      output: 8
  acme/prod: {like: claude-sonnet-5-6}
`

func TestRoutesCarryTheUsersModels(t *testing.T) {
	_, routes := build(t, withModels)
	table := routes.ByName["main"].Models
	if m, _ := table.Lookup("gpt-6.2-sol"); m.Context != 200_000 || m.Images != models.No || *m.Price.Input != 1_100_000 || m.MaxOutput != 128_000 {
		t.Errorf("an overridden model = %+v", m)
	}
	if m, _ := table.Lookup("acme/prod"); m.ForcedTool != models.No {
		t.Errorf("an added model = %+v", m)
	}
}

func TestAMistakeInAModelIsNamedWithItsLine(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"200000", "200.000", `line 5: "200.000" is not a number of tokens`},
		{"images: no", "images: never", `line 6: "never" is not a choice here`},
		{"images: no", "max_output: 5", `line 6: unknown key "max_output": did you mean maxOutput?`},
		{"images: no", "input: 5", `line 6: unknown key "input": it belongs in another section`},
		{"[low, high]", "low", "line 7: want a list"},
		{"[low, high]", "[lo]", "line 7: models.gpt-6.2-sol.efforts: want some of"},
		{"1.10", "$1.10", `line 9: "$1.10" is not a price`},
		{"1.10", "1,10", `line 9: "1,10" is not a price`},
		{"output: 8", "outptu: 8", `line 10: unknown key "outptu"`},
		{"output: 8", "cacheRead: 8", "line 9: models.gpt-6.2-sol.price: a price needs both"},
		{"5-6}", "5-6, context: 128,000}", `line 11: unknown key "000"`},
		{"5-6}", "9}", "line 11: models.acme/prod.like: the built-in table has no model"},
		{"acme/prod: {like: claude-sonnet-5-6}", `"acme*": {retires: soon}`, "line 11: models.acme*.retires: want a date"},
	} {
		_, err := config.Parse("llmbus.yaml", []byte(strings.Replace(withModels, c.old, c.new, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v\nwant %s", c.new, err, c.want)
		}
	}
}

func TestTheModelsOfTheDefaultRoutesAreListedAndNotRetired(t *testing.T) {
	c, err := config.Load("", func(string) string { return "key" })
	if err != nil || len(c.Routes) != 5 {
		t.Fatalf("routes = %v, %v", c.Routes, err)
	}
	for name, route := range c.Routes {
		if m, ok := c.Models.Lookup(route.Model); !ok || m.Retires != "" {
			t.Errorf("route %s has the model %q: listed = %v, retires = %q", name, route.Model, ok, m.Retires)
		}
	}
}

func TestAllowEmptyHasOneValue(t *testing.T) {
	_, err := config.Parse("llmbus.yaml", []byte("routes:\n  main:\n    dialect: anthropic\n    allowEmpty: true\n"))
	if err == nil || !strings.Contains(err.Error(), "after-tool-result") {
		t.Errorf("error = %v", err)
	}
}

func TestARowReachesTheRoutesAdapter(t *testing.T) {
	c, err := config.Parse("llmbus.yaml", []byte("routes: {main: {dialect: openai-chat}}\nmodels: {mine: {sampling: no}}"))
	if err != nil {
		t.Fatal(err)
	}
	routes, err := c.Build(func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	req := llm.Request{Model: "mine", Messages: []llm.Message{llm.User(llm.Text("hi"))}, Options: llm.Options{Temperature: new(0.5)}}
	if changes := routes.ByName["main"].Adapter.(llm.Preparer).Prepare(req).Changes; len(changes) != 1 || changes[0].Field != "options.temperature" {
		t.Errorf("changes = %v", changes)
	}
}
