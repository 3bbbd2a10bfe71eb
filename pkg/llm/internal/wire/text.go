package wire

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/goccy/go-json"
	"github.com/goccy/go-json/jsontext"

	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

// Decode reads one event. The strings in v refer to data.
func Decode[T any](data []byte, v *T) error {
	return json.UnmarshalOf(data, v, noCopy...)
}

var noCopy = []json.DecodeOptionFunc{json.DecodeNoCopyString()}

// Text is a piece of a streamed string. A provider may cut the string in the
// middle of a character, so half a surrogate pair at either end is kept, in
// the three bytes that UTF-8 would give it, for a joiner to put together.
// A JSON value that is neither a string nor null is kept as its JSON.
type Text string

const escapeBytes = len(`\ud83e`)

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	switch {
	case data[0] == 'n':
		*t = ""
	case data[0] != '"':
		*t = Text(data)
	case bytes.IndexByte(data, '\\') < 0:
		*t = Text(data[1 : len(data)-1])
	default:
		*t = unescape(data)
	}
	return nil
}

func unescape(quoted []byte) Text {
	inner := quoted[1 : len(quoted)-1]
	var head, tail []byte
	if r := escapeAt(inner, 0); r >= 0xdc00 && r < 0xe000 {
		head, inner = surrogateBytes(r), inner[escapeBytes:]
	}
	last := len(inner) - escapeBytes
	if r := escapeAt(inner, last); r >= 0xd800 && r < 0xdc00 {
		tail, inner = surrogateBytes(r), inner[:last]
	}
	if head != nil || tail != nil {
		quoted = append(append([]byte{'"'}, inner...), '"')
	}
	// The decoder has checked the syntax. What remains is a lone surrogate or bad UTF-8, which becomes U+FFFD.
	text, _ := jsontext.AppendUnquote(head, quoted)
	return Text(append(text, tail...))
}

// escapeAt returns the code unit of the \u escape that starts at i, or 0.
func escapeAt(s []byte, i int) rune {
	if i < 0 || len(s) < i+escapeBytes || s[i] != '\\' || s[i+1] != 'u' {
		return 0
	}
	if backslashes := i - len(bytes.TrimRight(s[:i], `\`)); backslashes%2 == 1 {
		return 0
	}
	unit, _ := strconv.ParseUint(string(s[i+2:i+escapeBytes]), 16, 16)
	return rune(unit)
}

func surrogateBytes(r rune) []byte {
	return []byte{0xed, 0x80 | byte(r>>6)&0x3f, 0x80 | byte(r)&0x3f}
}

// surrogateAt returns the half pair that s begins with, or 0.
func surrogateAt(s string) rune {
	if len(s) < 3 || s[0] != 0xed || s[1] < 0xa0 {
		return 0
	}
	return 0xd000 | rune(s[1]&0x3f)<<6 | rune(s[2]&0x3f)
}

// Joiner turns the pieces of one string into whole characters, and masks a secret that spans them.
type Joiner struct {
	held string // an unfinished character
	echo fault.EchoStream
}

// NewJoiner returns the joiner of one string of the reply.
func (r *Reply) NewJoiner() Joiner { return Joiner{echo: fault.EchoStream{Echo: r.echo}} }

// Next returns the valid UTF-8 that the piece completes. It holds back an unfinished character, or the start of a secret.
func (j *Joiner) Next(piece Text) string { return j.echo.Next(j.characters(piece)) }

// Holding reports whether anything is held back.
func (j *Joiner) Holding() bool { return j.held != "" || j.echo.Holding() }

func (j *Joiner) characters(piece Text) string {
	s := string(piece)
	if j.held == "" && utf8.ValidString(s) {
		return s
	}
	if r := utf16.DecodeRune(surrogateAt(j.held), surrogateAt(s)); r != utf8.RuneError {
		s = string(r) + s[3:]
	} else {
		s = j.held + s
	}
	whole := len(s)
	for i := max(len(s)-3, 0); i < len(s); i++ {
		if r := surrogateAt(s[i:]); !utf8.FullRuneInString(s[i:]) || (r != 0 && r < 0xdc00) {
			whole = i
			break
		}
	}
	j.held = s[whole:]
	return strings.ToValidUTF8(s[:whole], "\uFFFD")
}

// Rest returns what was held back. A character that was never finished is U+FFFD.
func (j *Joiner) Rest() string {
	rest := j.echo.Rest() + strings.ToValidUTF8(j.held, "\uFFFD")
	j.held = ""
	return rest
}

// Whole returns a Text that has no other pieces as valid UTF-8.
func (t Text) Whole() string { return strings.ToValidUTF8(string(t), "\uFFFD") }
