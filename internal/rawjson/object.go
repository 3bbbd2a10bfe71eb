package rawjson

import (
	"slices"

	"github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
)

// Object is a JSON object whose members keep their order, and whose values stay as they were written.
type Object []member

type member struct {
	name  string
	value []byte
}

// Parse splits a valid JSON object. Any other value gives an empty one.
// Of members with one name the last counts, as in most decoders.
func Parse(text []byte) Object {
	var o Object
	places := map[string]int{}
	for raw, value := range Members(text) {
		if i, repeated := places[string(raw)]; repeated {
			o[i].value = value
			continue
		}
		name := string(raw)
		places[name] = len(o)
		o.Add(name, value)
	}
	return o
}

// Get returns a member's value, or nil.
func (o Object) Get(name string) []byte {
	for _, m := range slices.Backward(o) {
		if m.name == name {
			return m.value
		}
	}
	return nil
}

// Take removes a member and returns its value, or nil.
func (o *Object) Take(name string) []byte {
	value := o.Get(name)
	if value != nil {
		*o = slices.DeleteFunc(*o, func(m member) bool { return m.name == name })
	}
	return value
}

// Add appends a member whose name the object does not have.
func (o *Object) Add(name string, value []byte) { *o = append(*o, member{name, value}) }

// Set replaces a member in its place, or adds it. It does nothing with no value.
func (o *Object) Set(name string, value []byte) {
	if len(value) == 0 {
		return
	}
	for i, m := range slices.Backward(*o) {
		if m.name == name {
			(*o)[i].value = value
			return
		}
	}
	o.Add(name, value)
}

// DeleteFunc removes the members for which del returns true.
func (o *Object) DeleteFunc(del func(name string, value []byte) bool) {
	*o = slices.DeleteFunc(*o, func(m member) bool { return del(m.name, m.value) })
}

// Only returns a copy with no members but those named.
func (o Object) Only(names ...string) Object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return !slices.Contains(names, m.name) })
}

// Without returns a copy that lacks the named members.
func (o Object) Without(names ...string) Object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return slices.Contains(names, m.name) })
}

// WithoutEmpty returns a copy with only the members that are Present.
func (o Object) WithoutEmpty() Object {
	return slices.DeleteFunc(slices.Clone(o), func(m member) bool { return !Present(m.value) })
}

// JSONOrNil returns the object's text, or nil if it has no members.
func (o Object) JSONOrNil() []byte {
	if len(o) == 0 {
		return nil
	}
	return o.JSON()
}

// JSON returns the object's text.
func (o Object) JSON() []byte {
	size := len("{}")
	for _, m := range o {
		size += len(m.name) + len(m.value) + len(`"":,`)
	}
	text := append(make([]byte, 0, size), '{')
	for i, m := range o {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(AppendString(text, m.name), ':'), m.value...)
	}
	return append(text, '}')
}

// AppendString appends a JSON string. What is not UTF-8 becomes U+FFFD.
func AppendString(dst []byte, s string) []byte {
	dst, _ = jsontext.AppendQuote(dst, s) // it reports what it has replaced
	return dst
}

// Quote returns a JSON string.
func Quote(s string) []byte { return AppendString(make([]byte, 0, len(s)+2), s) }

// Array returns the JSON array of the items.
func Array[T ~[]byte](items ...T) []byte {
	text := []byte{'['}
	for i, item := range items {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, item...)
	}
	return append(text, ']')
}

// Marshal returns the JSON of a value that was built from valid JSON, and so cannot fail.
func Marshal(v any) json.RawMessage {
	data, _ := json.MarshalWithOption(v, json.DisableHTMLEscape())
	return data
}
