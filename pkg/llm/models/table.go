package models

import (
	"cmp"
	_ "embed"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/goccy/go-yaml"
)

// Table is the built-in table with a user's rows over it. A key is a model's
// name, or a pattern with * in it. The nil Table is the built-in one alone.
type Table map[string]Model

// Lookup returns what is known of a model, and whether any row has it.
// Every row that matches adds its facts: the built-in ones, then the user's
// patterns, then the user's names, each from the shortest to the longest.
func (t Table) Lookup(name string) (Model, bool) {
	return t.lookup(name, func(m Model) Model { return m })
}

// lookup lays the user's rows over what keep makes of the built-in facts.
func (t Table) lookup(name string, keep func(Model) Model) (Model, bool) {
	spellings := spellingsOf(name)
	model, found := builtin().lookup(spellings)
	model = keep(model)
	var keys []string
	for key := range t {
		if matches(canonical(key), spellings) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, generalFirst)
	for _, key := range keys {
		if like := t[key].Like; like != "" {
			model, _ = builtin().lookup(spellingsOf(like))
			model = keep(model)
		}
		model.overlay(t[key])
	}
	return model, found || len(keys) > 0
}

// Default returns the model that llmbus uses for openai, anthropic, gemini, deepseek or openrouter when nothing names one.
func Default(vendor string) string { return builtin().Defaults[vendor] }

//go:embed models.yaml
var builtinYAML []byte

var builtin = sync.OnceValue(func() *file { return mustParse(builtinYAML) })

// file is the layout of models.yaml.
type file struct {
	Sources  map[string]source `yaml:"sources"`
	Defaults map[string]string `yaml:"defaults"`
	Rows     []row             `yaml:"rows"`
}

type source struct {
	Name string `yaml:"name"`
	Date string `yaml:"date"`
}

type row struct {
	For    []string `yaml:"for"`
	Source string   `yaml:"source"`
	Model  `yaml:",inline"`
}

func mustParse(text []byte) *file {
	var f file
	if err := yaml.UnmarshalWithOptions(text, &f, yaml.Strict()); err != nil {
		panic("models.yaml: " + err.Error())
	}
	for _, r := range f.Rows {
		for i, key := range r.For {
			r.For[i] = canonical(key)
		}
	}
	return &f
}

func (f *file) lookup(spellings []string) (model Model, found bool) {
	for i := range f.Rows {
		r := &f.Rows[i]
		if slices.ContainsFunc(r.For, func(key string) bool { return matches(key, spellings) }) {
			model.overlay(r.Model)
			found = true
		}
	}
	return model, found
}

// overlay takes every fact that over knows.
func (m *Model) overlay(over Model) {
	to, from := reflect.ValueOf(m).Elem(), reflect.ValueOf(over)
	for i := range from.NumField() {
		if fact := from.Field(i); !fact.IsZero() {
			to.Field(i).Set(fact)
		}
	}
}

// canonical makes claude-haiku-4.5 and Claude-Haiku-4-5 one name.
func canonical(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), ".", "-")
}

var (
	// A vendor or folder and a slash, or Bedrock's region and vendor.
	hostPrefix = regexp.MustCompile(`^(.*/)?(([a-z-]+-)?anthropic-)?`)
	// A snapshot's date, then Bedrock's version.
	snapshotSuffix = regexp.MustCompile(`([-@]20\d\d-?\d\d-?\d\d)?(-v1(:\d)?)?$`)
)

// spellingsOf returns a name as it is, without its prefix, and without its date too.
func spellingsOf(name string) []string {
	whole := canonical(name)
	bare := whole[len(hostPrefix.FindString(whole)):]
	undated := strings.TrimSuffix(bare, snapshotSuffix.FindString(bare))
	return slices.Compact([]string{whole, bare, undated})
}

func isPattern(key string) bool { return strings.Contains(key, "*") }

func matches(key string, spellings []string) bool {
	if !isPattern(key) {
		return slices.Contains(spellings, key)
	}
	return slices.ContainsFunc(spellings, func(name string) bool {
		matched, _ := path.Match(key, name) // Check reports a bad pattern
		return matched
	})
}

func generalFirst(a, b string) int {
	switch {
	case isPattern(a) == isPattern(b):
		return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
	case isPattern(a):
		return -1
	default:
		return 1
	}
}
