package events

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"
)

// members are the fields of a JSON object. Their values are parts of the text
// that was split, not copies: one line can hold a whole reply.
type members map[string][]byte

// newDecoder reads raw without copying it. JavaScript may write half of a surrogate pair, which is read as U+FFFD.
// A user's schema or a provider's block may repeat a name, and is stored as it came.
func newDecoder(raw []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(raw), jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
}

func splitObject(raw []byte) (members, error) {
	decoder, m := newDecoder(raw), members{}
	if opening, _ := decoder.ReadToken(); opening.Kind() != '{' {
		return members{}, errors.New("want an object")
	}
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return members{}, err
		}
		if token.Kind() == '}' {
			break
		}
		name := token.String()
		if _, repeated := m[name]; repeated {
			return members{}, fmt.Errorf("duplicate field %.40q", name)
		}
		value, err := decoder.ReadValue()
		if err != nil {
			return members{}, err
		}
		end := int(decoder.InputOffset())
		m[name] = raw[end-len(value) : end : end]
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return members{}, errors.New("something follows the closing brace")
	}
	return m, nil
}

// membersOf returns no members if raw is not an object.
func membersOf(raw []byte) members {
	m, _ := splitObject(raw)
	return m
}

// take removes a field and returns its value, or nil if it is absent.
func (m members) take(name string) []byte {
	value := m[name]
	delete(m, name)
	return value
}

// decode takes a field into target, which stays as it is if the field is absent or null.
func (m members) decode(name string, target any) error {
	if value := m.take(name); value != nil && json.Unmarshal(value, target) != nil {
		return fmt.Errorf("%s cannot be %.40s", name, value)
	}
	return nil
}

// appendTo appends each field after a comma, so dst must end inside an object that has a field.
func (m members) appendTo(dst []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		dst, _ = jsontext.AppendQuote(append(dst, ','), name)
		dst = append(append(dst, ':'), oneLine(m[name])...)
	}
	return dst
}

func (m members) object() []byte {
	return append(append([]byte{'{'}, bytes.TrimPrefix(m.appendTo(nil), []byte{','})...), '}')
}

// oneLine returns valid JSON without line breaks, in valid UTF-8.
func oneLine(raw []byte) []byte { return validFrom(plainJSON(json.RawMessage(raw)), 0) }

// plainJSON encodes a value whose encoding cannot fail: strings, integers, and JSON that has been parsed before.
func plainJSON(v any) []byte {
	raw, _ := json.MarshalWithOption(v, json.DisableHTMLEscape())
	return raw
}

// wholeNumbers reads a valid JSON array of integers with one allocation. It returns nil if raw is absent or null.
func wholeNumbers(name string, raw []byte) ([]int64, error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	if raw[0] != '[' {
		return nil, fmt.Errorf("%s cannot be %.40s", name, raw)
	}
	list := bytes.TrimSpace(raw[1 : len(raw)-1])
	numbers := make([]int64, 0, bytes.Count(list, []byte{','})+1)
	for len(list) > 0 {
		var item []byte
		item, list, _ = bytes.Cut(list, []byte{','})
		n, err := strconv.ParseInt(string(bytes.TrimSpace(item)), 10, 64)
		if err != nil {
			return nil, fmt.Errorf("%s cannot hold %.40s", name, item)
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}

// stringsIn yields the items of a valid JSON array, each with whether it is a string. It yields nothing for any other value.
func stringsIn(raw []byte) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		decoder := newDecoder(raw)
		opening, _ := decoder.ReadToken()
		for more := opening.Kind() == '['; more && decoder.PeekKind() != ']'; {
			item, _ := decoder.ReadToken()
			more = yield(item.String(), item.Kind() == '"')
		}
	}
}
