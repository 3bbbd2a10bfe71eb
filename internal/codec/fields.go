package codec

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Fields is a JSON object from which the named members are taken, leaving the native ones.
// It keeps its first error, which names the path to the member at fault.
type Fields struct {
	Rest rawjson.Object
	Raw  []byte // the whole object
	Err  error
}

// ReadFields takes valid JSON.
func ReadFields(raw []byte) *Fields {
	if !rawjson.Is(raw, '{') {
		return &Fields{Err: errors.New("want an object")}
	}
	return &Fields{Rest: rawjson.Parse(raw), Raw: raw}
}

// ReadBody takes anything that a client may send.
func ReadBody(body []byte) *Fields {
	if rawjson.DeeperThan(body, llm.MaxNesting) {
		return &Fields{Err: llm.ErrTooDeep}
	}
	var anyObject struct{}
	if err := json.Unmarshal(body, &anyObject); err != nil {
		return &Fields{Err: fmt.Errorf("the body is not a JSON object: %w", Reword(err))}
	}
	f := &Fields{Rest: rawjson.Parse(body)}
	if len(f.Rest) == 0 {
		f.Err = errors.New("the body is not a JSON object with messages")
	}
	// These are how other gateways take an address.
	f.Refuse("api_base", "a request names a route, never an address")
	f.Refuse("base_url", "a request names a route, never an address")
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

// Check keeps an error that is about the named member.
func (f *Fields) Check(name string, err error) {
	if f.Err == nil && err != nil {
		f.Err = fmt.Errorf("%s: %w", name, err)
	}
}

// Has reports whether there is such a member, other than null.
func (f *Fields) Has(name string) bool {
	value := f.Rest.Get(name)
	return value != nil && string(value) != "null"
}

// Peek returns a member that is a string, and leaves it.
func (f *Fields) Peek(name string) string { return rawjson.String(f.Rest.Get(name)) }

// Take decodes a member and removes it. It reports whether there was one, other than null.
func (f *Fields) Take(name string, into any) bool {
	if f.Err != nil || !f.Has(name) {
		return false
	}
	value := f.Rest.Take(name)
	if raw, ok := into.(*json.RawMessage); ok {
		*raw = rawjson.Compact(value)
	} else {
		f.Check(name, Reword(json.Unmarshal(value, into)))
	}
	return f.Err == nil
}

// TakeIfSet is Take for a member that is not written when it is empty or false. Such a value stays native, and so is sent again.
func (f *Fields) TakeIfSet(name string, into any) bool {
	return rawjson.Present(f.Rest.Get(name)) && f.Take(name, into)
}

// TakeOneOf is Take for a string that has one of the values. Any other value stays native.
func (f *Fields) TakeOneOf(name string, into *string, values ...string) bool {
	return slices.Contains(values, f.Peek(name)) && f.Take(name, into)
}

// Refuse fails if a member has a value.
func (f *Fields) Refuse(name, why string) {
	if rawjson.Present(f.Rest.Get(name)) {
		f.Check(name, errors.New("not supported: "+why))
	}
}

// Within reads a member that is an object. What is left of it stays in its place.
func (f *Fields) Within(name string, read func(*Fields)) {
	if f.Err != nil || !f.Has(name) {
		return
	}
	inner := ReadFields(f.Rest.Take(name))
	read(inner)
	f.Check(name, inner.Err)
	f.Rest.Set(name, inner.Leftover())
}

// Each takes a member that is an array of objects, and reads them in turn.
func (f *Fields) Each(name string, read func(*Fields)) {
	if f.Err != nil || !f.Has(name) {
		return
	}
	array := f.Rest.Take(name)
	if !rawjson.Is(array, '[') {
		f.Check(name, errors.New("want an array"))
	}
	i := 0
	for item := range rawjson.Items(array) {
		inner := ReadFields(item)
		if inner.Err == nil {
			read(inner)
		}
		if inner.Err != nil {
			f.Check(fmt.Sprintf("%s[%d]", name, i), inner.Err)
			return
		}
		i++
	}
}

// Content takes a member that is a string or an array of blocks. One that is empty stays native.
func (f *Fields) Content(name string, read func(*Fields) llm.Block) (blocks []llm.Block) {
	switch value := f.Rest.Get(name); {
	case !rawjson.Present(value):
	case rawjson.Is(value, '"'):
		blocks = []llm.Block{llm.Text("")}
		f.Take(name, &blocks[0].Text)
	case rawjson.Is(value, '['):
		f.Each(name, func(block *Fields) { blocks = append(blocks, read(block)) })
	default:
		f.Check(name, errors.New("want a string or an array"))
	}
	return blocks
}

// Leftover returns the members that were not taken and are not null, or nil if there are none.
func (f *Fields) Leftover() []byte {
	f.Rest.DeleteFunc(func(_ string, value []byte) bool { return string(value) == "null" })
	return f.Rest.JSONOrNil()
}

// Finish gives what is left of a body to routes of its own dialect, and checks the whole request.
// The spelling holds the options that the client wrote otherwise than the dialect's encoder would.
func (f *Fields) Finish(req Request, d llm.Dialect, spelling rawjson.Object) (Request, error) {
	if f.Err != nil {
		return Request{}, f.Err
	}
	req.Options.Native = NativeOf(d, spelling.JSON())
	if rest := f.Leftover(); rest != nil {
		req.Options.Extra = map[llm.Dialect]json.RawMessage{d: rawjson.Compact(rest)}
	}
	if err := req.CheckStorable(); err != nil {
		return Request{}, err
	}
	return req, req.Validate()
}

// Betas returns the features that a header asks for, as llm.Options holds them.
func Betas(d llm.Dialect, header http.Header, name string) map[llm.Dialect][]string {
	betas := strings.FieldsFunc(strings.Join(header.Values(name), ","), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
	if len(betas) == 0 {
		return nil
	}
	return map[llm.Dialect][]string{d: betas}
}
