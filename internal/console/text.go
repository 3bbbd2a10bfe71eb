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
// stay; whatever else a terminal would obey is spelled out instead.
func Text(s string) string { return escape(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

// Line is Text for a value that must stay on one line. It keeps at most limit characters.
func Line(s string, limit int) string {
	count := 0
	for i := range s {
		if count++; count > limit {
			return escape(s[:i], "") + "…"
		}
	}
	return escape(s, "")
}

func escape(s, keep string) string {
	obeyed := func(r rune) bool {
		reorders := r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069'
		return (unicode.IsControl(r) || reorders) && !strings.ContainsRune(keep, r)
	}
	var out strings.Builder
	for _, r := range s {
		if obeyed(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
