package rawjson_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"testing"

	"github.com/llmbus/llmbus/internal/rawjson"
)

func decode(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// Splitting and joining again changes no valid JSON, and no other text makes it panic.
func FuzzSplit(f *testing.F) {
	for _, seed := range []string{` { "a" : [1, {"b":"}\"\\"}] , "\u0061\n":null,"a":-1e3 } `, "[ [], {} ,\"]\",\ttrue ]", `{"a`, `{"a":`, `[,]`, `"`, ``} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		object, array := rawjson.Parse(text), rawjson.Array(slices.Collect(rawjson.Items(text))...)
		rawjson.DeeperThan(text, 1)
		if !json.Valid(text) {
			return
		}
		var joined []byte
		switch decode(text).(type) {
		case map[string]any:
			joined = object.JSON()
		case []any:
			joined = array
		default:
			return
		}
		if !reflect.DeepEqual(decode(joined), decode(text)) {
			t.Errorf("%s became %s", text, joined)
		}
	})
}

func TestWaysToCombine(t *testing.T) {
	first, second := []byte(`{"z":[1],"o":{"a":1,"b":2},"s":"x","n":1}`), []byte(`{"o":{"a":3},"z":[2],"s":"y","n":null,"new":null}`)
	for want, got := range map[string][]byte{
		`{"z":[1,2],"o":{"a":3,"b":2},"s":"y"}`:                  rawjson.Merge(first, second),
		`{"z":[2],"o":{"a":3},"s":"y","n":1,"new":null}`:         rawjson.Overlay(first, second),
		`{"z":[1,2],"o":{"a":3,"b":2},"s":"y","n":1,"new":null}`: rawjson.Fold([][]byte{first, second}),
	} {
		if string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDepthIsNotFooledByStrings(t *testing.T) {
	for text, want := range map[string]bool{`[[["a"]]]`: true, `[["[[\"[["],[]]`: false, `["\\",[[]]]`: true, `]]]][[[`: true, `["[[[[`: false} {
		if got := rawjson.DeeperThan([]byte(text), 2); got != want {
			t.Errorf("%s is deeper than 2: %t", text, got)
		}
	}
}
