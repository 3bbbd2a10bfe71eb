package redact

import (
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"
)

// minEncodedText is the length from which a word is tried as base64. It holds twelve bytes.
const minEncodedText = 16

func inBase64Alphabet(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("+/-_", c) >= 0
}

// editsInBase64 redacts each word that is a text in base64, and encodes it again.
func (r rule) editsInBase64(text string, depth int) (found []edit) {
	for end := 0; end < len(text); end++ {
		start := end
		for end < len(text) && inBase64Alphabet(text[end]) {
			end++
		}
		if end-start < minEncodedText {
			continue
		}
		encoding := base64.RawStdEncoding
		if strings.ContainsAny(text[start:end], "-_") {
			encoding = base64.RawURLEncoding
		}
		decoded, err := encoding.DecodeString(text[start:end])
		if err != nil || !utf8.Valid(decoded) {
			continue
		}
		edits := slices.DeleteFunc(r.edits(string(decoded), depth+1), func(e edit) bool { return e.done })
		if len(edits) == 0 {
			continue
		}
		padded := len(text) - len(strings.TrimLeft(text[end:], "="))
		if padded > end {
			encoding = encoding.WithPadding(base64.StdPadding)
		}
		found = append(found, edit{start: start, end: padded, text: encoding.EncodeToString([]byte(apply(string(decoded), edits, nil)))})
	}
	return found
}
