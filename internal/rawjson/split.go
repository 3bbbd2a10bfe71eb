package rawjson

import (
	"bytes"
	"iter"

	"github.com/goccy/go-json/jsontext"
)

// Members yields the names and values of a valid JSON object, as parts of its text. Any other value has none.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for at := enter(object, '{'); at < len(object) && object[at] == '"'; {
			nameEnd := stringEnd(object, at)
			start := skipSeparators(object, nameEnd)
			end := valueEnd(object, start)
			if end == start || !yield(unquote(object[at:nameEnd]), object[start:end:end]) {
				return
			}
			at = skipSeparators(object, end)
		}
	}
}

// Items yields the items of a valid JSON array, as parts of its text. Any other value has none.
func Items(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for at := enter(array, '['); ; {
			end := valueEnd(array, at)
			if end == at || !yield(array[at:end:end]) {
				return
			}
			at = skipSeparators(array, end)
		}
	}
}

// Member returns the value of a member of an object, or nil. Each further name leads one object deeper.
func Member(value []byte, path ...string) []byte {
	for _, name := range path {
		var found []byte
		for n, v := range Members(value) {
			if string(n) == name {
				found = v
			}
		}
		value = found
	}
	return value
}

// StringAt returns the text of a Member that is a string, and otherwise "".
func StringAt(object []byte, path ...string) string { return String(Member(object, path...)) }

// MapItems returns an array of what replace makes of each item.
func MapItems(array []byte, replace func(item []byte) []byte) []byte {
	var items [][]byte
	for item := range Items(array) {
		items = append(items, replace(item))
	}
	return Array(items...)
}

// MapMembers returns an object of what replace makes of each member. Nil leaves one out.
func MapMembers(object []byte, replace func(name string, value []byte) []byte) []byte {
	var mapped Object
	for name, value := range Members(object) {
		if value = replace(string(name), value); value != nil {
			mapped.Add(string(name), value)
		}
	}
	return mapped.JSON()
}

// String returns the text of a JSON string, and "" for any other value. What is not UTF-8 becomes U+FFFD.
func String(value []byte) string {
	if !Is(value, '"') {
		return ""
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(value)), value) // it reports what it has replaced
	return string(text)
}

// LeadingString returns the JSON string that a text begins with, or nil. It does not check the string.
func LeadingString(text []byte) []byte {
	if !Is(text, '"') {
		return nil
	}
	return text[:stringEnd(text, 0)]
}

// Is reports whether a value begins with the character, which tells an object, an array and a string apart.
func Is(value []byte, opening byte) bool { return len(value) > 0 && value[0] == opening }

// Present reports whether a value is more than null, false or empty.
func Present(value []byte) bool {
	switch string(value) {
	case "", "null", `""`, "false":
		return false
	}
	isContainer := Is(value, '{') || Is(value, '[')
	return !isContainer || skipSeparators(value, 1) != len(value)-1
}

func unquote(name []byte) []byte {
	if bytes.IndexByte(name, '\\') < 0 {
		return name[1 : len(name)-1]
	}
	return []byte(String(name))
}

// enter returns where the first thing inside an array or object starts, or the end of a text that is neither.
func enter(text []byte, opening byte) int {
	at := skipSeparators(text, 0)
	if at == len(text) || text[at] != opening {
		return len(text)
	}
	return skipSeparators(text, at+1)
}

func skipSeparators(text []byte, at int) int {
	for at < len(text) && (text[at] <= ' ' || text[at] == ',' || text[at] == ':') {
		at++
	}
	return at
}

// valueEnd returns the offset after the value that begins at start, which is start itself if none does.
func valueEnd(text []byte, start int) int {
	depth := 0
	for at := start; at < len(text); at++ {
		switch text[at] {
		case '"':
			at = stringEnd(text, at) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth == 0 {
				return at
			}
			depth--
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return at
			}
		}
	}
	return len(text)
}
