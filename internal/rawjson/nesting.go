package rawjson

import "bytes"

// DeeperThan reports whether a JSON text has more than limit arrays and objects inside one another.
// The text need not be valid, so this can run before a decoder that recurses.
func DeeperThan(text []byte, limit int) bool {
	if len(text) <= limit || bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= limit {
		return false
	}
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = stringEnd(text, i) - 1
		case '{', '[':
			depth++
			if depth > limit {
				return true
			}
		case '}', ']':
			depth = max(depth-1, 0)
		}
	}
	return false
}

// stringEnd returns the offset after the string that opens at start, or the end of the text if it never closes.
func stringEnd(text []byte, start int) int {
	for i := start + 1; ; i++ {
		next := bytes.IndexByte(text[i:], '"')
		if next < 0 {
			return len(text)
		}
		i += next
		backslashes := 0
		for text[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i + 1
		}
	}
}
