// Package console shows calls and events to a person at a terminal.
package console

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// IsTerminal reports whether w is shown to a person rather than piped.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Text makes a user's or a model's text safe to show. Line breaks and tabs
// stay; other control characters are escaped.
func Text(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

// piped is Text for a pipe or a file, which may still end on a terminal. It
// also keeps what text files hold: CRLF, form feeds and bidi controls.
func piped(s string) string {
	lines := strings.Split(s, "\r\n")
	for i, line := range lines {
		lines[i] = escape(line, "\n\t\f"+bidiControls)
	}
	return strings.Join(lines, "\r\n")
}

// Line is Text for a value that must stay on one line. It keeps at most limit characters.
func Line(s string, limit int) string {
	count := 0
	for i := range s {
		count++
		if count > limit {
			return escape(s[:i], "") + "…"
		}
	}
	return escape(s, "")
}

// bidiControls change the order in which a terminal shows text.
const bidiControls = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

func escape(s, keep string) string {
	unsafe := func(r rune) bool {
		reorders := r > unicode.MaxLatin1 && strings.ContainsRune(bidiControls, r)
		return (unicode.IsControl(r) || reorders) && !strings.ContainsRune(keep, r)
	}
	var out strings.Builder
	for _, r := range s {
		if unsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
