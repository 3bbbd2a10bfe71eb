package models

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/google/go-cmp/cmp"
)

func mustLookup(t *testing.T, table Table, name string) Model {
	t.Helper()
	model, ok := table.Lookup(name)
	if !ok {
		t.Fatalf("%s has no row", name)
	}
	return model
}

func decode(text string) (Table, error) {
	var table Table
	if err := yaml.UnmarshalWithOptions([]byte(text), &table, yaml.Strict()); err != nil {
		return nil, err
	}
	_, err := table.Check()
	return table, err
}

func mustDecode(t *testing.T, text string) Table {
	t.Helper()
	table, err := decode(text)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// An announced retirement counts, so that a default is replaced before it fails.
func TestDefaultsAndReplacementsAreListedAndNotRetired(t *testing.T) {
	var names []string
	for _, vendor := range []string{"openai", "anthropic", "gemini", "deepseek", "openrouter"} {
		names = append(names, Default(vendor))
	}
	for _, r := range builtin().Rows {
		if r.Retires != "" {
			names = append(names, r.Replacement)
		}
	}
	for _, name := range names {
		if model, _ := Table(nil).Lookup(name); !isBuiltin(name) || model.Retires != "" {
			t.Errorf("%q: listed = %v, retires = %q", name, isBuiltin(name), model.Retires)
		}
	}
}

func TestEveryRowIsValidAndHasADatedSource(t *testing.T) {
	unused := maps.Clone(builtin().Sources)
	for _, r := range builtin().Rows {
		source := builtin().Sources[r.Source]
		if _, err := time.Parse(time.DateOnly, source.Date); err != nil || source.Name == "" || len(r.For) == 0 {
			t.Errorf("%v: source %q is %+v", r.For, r.Source, source)
		}
		delete(unused, r.Source)
		for _, key := range r.For {
			if where, err := (Table{key: r.Model}).Check(); err != nil {
				t.Errorf("%v: %v", where, err)
			}
		}
	}
	if len(unused) > 0 {
		t.Errorf("no row cites %v", unused)
	}
}

func TestSpellingsOfOneModel(t *testing.T) {
	for plain, spellings := range map[string][]string{
		"claude-haiku-4-5": {
			"claude-haiku-4-5-20251001", "anthropic/claude-haiku-4.5", "claude-haiku-4-5@20251001", " Claude-Haiku-4-5",
			"anthropic.claude-haiku-4-5-20251001-v1:0", "us.anthropic.claude-haiku-4-5-20251001-v1:0",
		},
		"gpt-5.4-mini":     {"gpt-5.4-mini-2026-03-17", "openai/gpt-5.4-mini"},
		"gemini-3.8-flash": {"models/gemini-3.8-flash", "publishers/google/models/gemini-3.8-flash"},
	} {
		want := mustLookup(t, nil, plain)
		for _, name := range spellings {
			if diff := cmp.Diff(want, mustLookup(t, nil, name)); diff != "" || want.Price == nil {
				t.Errorf("%s: %s", name, diff)
			}
		}
	}
}

func TestASnapshotWithItsOwnRow(t *testing.T) {
	first, later := mustLookup(t, nil, "gpt-4o-2024-05-13"), mustLookup(t, nil, "gpt-4o-2024-08-06")
	if *first.Price.Input != 5*Dollar || *later.Price.Input != 5*Dollar/2 || first.Retires >= later.Retires {
		t.Errorf("first = %+v, later = %+v", first, later)
	}
}

func TestAnUnknownModelHasNoRow(t *testing.T) {
	for _, name := range []string{"", "mock", "llama3:8b", "openai/gpt-oss-120b", "olmo-2", "*", "[", "neutral-7b"} {
		if model, ok := Table(nil).Lookup(name); ok || !cmp.Equal(model, Model{}) {
			t.Errorf("%q = %+v", name, model)
		}
	}
}

func TestANewModelOfAFamilyGetsNoPriceLimitOrRetirement(t *testing.T) {
	openAI := []string{"openai-chat", "openai-responses"}
	for name, want := range map[string]Model{
		"gpt-5-mini-next":            {Dialects: openAI, DeveloperRole: Yes, CompletionTokens: Yes},
		"ft:gpt-4o:acme::7":          {Dialects: openAI, DeveloperRole: Yes, Thinking: []Mode{}},
		"claude-opus-5-9":            {Dialects: []string{"anthropic"}, DefaultOutput: 32000},
		"gemini-9-flash":             {Dialects: []string{"gemini"}, NeedsSignature: Yes},
		"mistralai/Mixtral-8x7B-v.1": {Dialects: []string{}, ShortCallIDs: Yes, UserAfterTool: No},
		"Qwen/Qwen3.5-27B":           {LateSystem: No},
	} {
		if diff := cmp.Diff(want, mustLookup(t, nil, name)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRetired(t *testing.T) {
	day := time.Date(2026, 12, 11, 0, 0, 0, 0, time.UTC)
	mini := mustLookup(t, nil, "gpt-5-mini")
	if !mini.Retired(day) || mini.Retired(day.Add(-time.Second)) || (Model{}).Retired(day) {
		t.Errorf("gpt-5-mini retires %s", mini.Retires)
	}
}

func TestRefused(t *testing.T) {
	for support, want := range map[Support][2]bool{"": {}, Yes: {}, No: {true, true}, WithoutThinking: {false, true}} {
		if got := [2]bool{support.Refused(false), support.Refused(true)}; got != want {
			t.Errorf("%q refuses %v, want %v", support, got, want)
		}
	}
}

func TestAUsersRows(t *testing.T) {
	table := mustDecode(t, `
claude-sonnet-5-6: {forcedTool: true, efforts: [], price: {input: 1, output: 2}}
"*": {context: 1000, maxOutput: 10}
"acme*": {context: 2000, images: No}
"acme-large*": {context: 3000}
acme-large: {context: 4_000}
acme/fast: {like: claude-haiku-4.5, maxOutput: 20}
`)
	sonnet := mustLookup(t, nil, "claude-sonnet-5-6")
	sonnet.ForcedTool, sonnet.Efforts, sonnet.Context, sonnet.MaxOutput = Yes, []string{}, 1000, 10
	sonnet.Price = &Price{Rates: Rates{Input: new(Dollar), Output: new(2 * Dollar)}}
	haiku := mustLookup(t, nil, "claude-haiku-4-5")
	haiku.Like, haiku.MaxOutput = "claude-haiku-4.5", 20
	for name, want := range map[string]Model{
		"anthropic/claude-sonnet-5.6": sonnet,
		"acme/fast":                   haiku,
		"other":                       {Context: 1000, MaxOutput: 10},
		"acme-small":                  {Context: 2000, MaxOutput: 10, Images: No},
		"acme-large-2":                {Context: 3000, MaxOutput: 10, Images: No},
		"acme-large":                  {Context: 4000, MaxOutput: 10, Images: No},
	} {
		if diff := cmp.Diff(want, mustLookup(t, table, name)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
	if mustLookup(t, nil, "claude-sonnet-5-6").ForcedTool != No {
		t.Error("the built-in table was changed")
	}
}

func TestNamesOutrankPatterns(t *testing.T) {
	want := []string{"*", "long*", "a", "ab", "b/a"}
	for _, keys := range [][]string{slices.Clone(want), {"b/a", "ab", "a", "long*", "*"}} {
		slices.SortFunc(keys, generalFirst)
		if !slices.Equal(keys, want) {
			t.Errorf("order = %v", keys)
		}
	}
}

func TestAMistakeInARow(t *testing.T) {
	const both = "input: 1, output: 1"
	for text, want := range map[string]string{
		`"": {}`:                                                  "want a model's name",
		`"a[*": {}`:                                               "want a model's name",
		"a.1: {}\nA-1: {}":                                        `the same model as "A-1"`,
		"m: {like: claude-sonet-5}":                               `no model "claude-sonet-5"`,
		"m: {dialects: [openai]}":                                 "want some of [openai-chat",
		"m: {maxChatEffort: top}":                                 "want one of",
		"m: {retires: 11/12/2026}":                                "want a date",
		"m: {maxTemperature: -1}":                                 "above 0",
		"m: {thinking: [deep]}":                                   "want some of [off",
		"m: {efforts: [none, low]}":                               "list off under thinking",
		"m: {efforts: [high, low]}":                               "in that order",
		"m: {maxEffortWithoutThinking: top}":                      "want one of",
		"m: {minBudget: 2, maxBudget: 1}":                         "above maxBudget",
		"m: {context: 128.000}":                                   `"128.000" is not a number of tokens`,
		"m: {context: 128k}":                                      `"128k" is not a number of tokens`,
		"m: {context: 0}":                                         "above 0",
		"m: {images: maybe}":                                      "want yes, no or withoutThinking",
		"m: {price: {input: 1}}":                                  "both input and output",
		"m: {price: {input: -1}}":                                 `"-1" is not a price`,
		"m: {price: {input: ''}}":                                 `"" is not a price`,
		"m: {price: {input: '0,5'}}":                              `"0,5" is not a price`,
		"m: {price: {input: 0.0000025}}":                          "for a million tokens",
		"m: {price: {" + both + ", offPeak: {}}}":                 "offPeak needs",
		"m: {price: {" + both + ", longContext: {" + both + "}}}": "longContext needs above",
		"m: {price: {" + both + ", offPeak: {peakHours: [24], " + both + "}}}": "from 0 to 23",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestAMistakeInTheBuiltInFilePanics(t *testing.T) {
	defer func() {
		if message, _ := recover().(string); !strings.Contains(message, "contxt") {
			t.Errorf("panic = %q", message)
		}
	}()
	mustParse([]byte("rows: [{contxt: 1}]"))
}

func BenchmarkLookup(b *testing.B) {
	builtin()
	for b.Loop() {
		Table(nil).Lookup("claude-haiku-4-5-20251001")
	}
}

func BenchmarkParse(b *testing.B) {
	for b.Loop() {
		mustParse(builtinYAML)
	}
}
