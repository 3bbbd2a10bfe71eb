package dialect

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// credentialFields are how other gateways take a key or an address. Passed on as unknown fields, they would be stored.
var credentialFields = []string{"api_key", "api_base", "base_url"}

// fields is a JSON object from which the known members are taken, leaving the unknown ones.
type fields struct {
	rest map[string]json.RawMessage
	err  error // the first
}

func readFields(body []byte) *fields {
	f := &fields{}
	if err := json.Unmarshal(body, &f.rest); err != nil {
		f.err = fmt.Errorf("the body is not a JSON object: %w", Reword(err))
	} else if f.rest == nil {
		f.err = errors.New("the body is not a JSON object")
	}
	for _, name := range credentialFields {
		f.refuse(name, "a request names a route, never an address or a key")
	}
	return f
}

var jsonKinds = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.Int: "a whole number", reflect.Float64: "a number", reflect.String: "a string",
	reflect.Slice: "an array", reflect.Map: "an object", reflect.Struct: "an object",
}

// Reword puts a decoder's error in JSON's terms, since clients know nothing of Go's types.
func Reword(err error) error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok || jsonKinds[mismatch.Type.Kind()] == "" {
		return err
	}
	err = fmt.Errorf("want %s, got %.40s", jsonKinds[mismatch.Type.Kind()], mismatch.Value)
	if mismatch.Field != "" {
		return fmt.Errorf("%s: %w", mismatch.Field, err)
	}
	return err
}

// take decodes a member and removes it. It reports whether there was one, other than null.
func (f *fields) take(name string, into any) bool {
	raw, ok := f.rest[name]
	if !ok || f.err != nil {
		return false
	}
	delete(f.rest, name)
	if !present(raw) {
		return false
	}
	f.check(name, Reword(json.Unmarshal(raw, into)))
	return f.err == nil
}

// takeLimit takes a limit on tokens. In Options, 0 would mean none.
func (f *fields) takeLimit(name string, into *int) {
	if f.take(name, into) && *into < 1 {
		f.check(name, errors.New("want at least 1"))
	}
}

// refuse fails if a member has any value but null or a harmless one.
func (f *fields) refuse(name, why string, harmless ...string) {
	var raw json.RawMessage
	if f.take(name, &raw) && !slices.Contains(harmless, string(raw)) {
		f.check(name, errors.New("not supported: "+why))
	}
}

// check keeps an error that is about the named member.
func (f *fields) check(name string, err error) {
	if f.err == nil && err != nil {
		f.err = fmt.Errorf("%s: %w", name, err)
	}
}

// pass leaves a member for routes of the same dialect.
func (f *fields) pass(name string, value any) {
	if f.err == nil {
		var err error
		f.rest[name], err = json.Marshal(value)
		f.check(name, err)
	}
}

// finish hands what is left to routes of the same dialect, and checks the whole request.
func (f *fields) finish(req Request, d llm.Dialect) (Request, error) {
	for name, raw := range f.rest {
		if !present(raw) {
			delete(f.rest, name) // in Options.Extra, null would remove a field of ours
		}
	}
	if f.err == nil && len(f.rest) > 0 {
		req.Options.Extra = map[llm.Dialect]json.RawMessage{}
		req.Options.Extra[d], f.err = json.Marshal(f.rest)
	}
	if f.err != nil {
		return Request{}, f.err
	}
	return req, req.Validate()
}

func present(raw []byte) bool { return len(raw) > 0 && string(raw) != "null" }

// orNil drops a JSON null.
func orNil(raw json.RawMessage) json.RawMessage {
	if present(raw) {
		return raw
	}
	return nil
}
