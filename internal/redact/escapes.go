package redact

import (
	"cmp"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// maxDepth bounds how often a text is unescaped: JSON in a string in JSON is two deep.
const maxDepth = 8

const jsonEscapes = `\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\["\\/bfnrt]`

var (
	jsonEscape = regexp.MustCompile(jsonEscapes)
	// anyEscape adds those of URLs and HTML, in which citations and tool results spell an address.
	anyEscape = regexp.MustCompile(jsonEscapes + `|%[[:xdigit:]]{2}|&#?\w{2,8};`)
)

// view is a text with its escapes decoded, and the way back to its source.
type view struct {
	text    string
	escapes []escape
}

// escape says where one stands in the source, and where its meaning stands in the view.
type escape struct{ source, decoded span }

type span struct{ start, end int }

// unescape reports whether the source has any escape.
func unescape(source string, escapes *regexp.Regexp) (view, bool) {
	if !strings.ContainsAny(source, `\%&`) {
		return view{text: source}, false
	}
	var v view
	var text strings.Builder
	from := 0
	for _, at := range escapes.FindAllStringIndex(source, -1) {
		written := source[at[0]:at[1]]
		if meant := decode(written); meant != written {
			text.WriteString(source[from:at[0]])
			v.escapes = append(v.escapes, escape{span{at[0], at[1]}, span{text.Len(), text.Len() + len(meant)}})
			text.WriteString(meant)
			from = at[1]
		}
	}
	v.text = text.String() + source[from:]
	return v, len(v.escapes) > 0
}

func decode(escape string) string {
	switch escape[0] {
	case '%':
		text, _ := url.PathUnescape(escape) // the pattern admits only valid ones
		return text
	case '&':
		return html.UnescapeString(escape)
	default:
		return rawjson.String([]byte(`"` + escape + `"`))
	}
}

// inSource turns edits of the view into edits of its source.
func (v view) inSource(edits []edit) []edit {
	for i, e := range edits {
		edits[i].start, edits[i].end = v.sourceOffset(e.start), v.sourceOffset(e.end)
	}
	return edits
}

func (v view) sourceOffset(offset int) int {
	i, _ := slices.BinarySearchFunc(v.escapes, offset, func(e escape, at int) int { return cmp.Compare(e.decoded.start, at) })
	if i == 0 {
		return offset
	}
	before := v.escapes[i-1]
	return before.source.end + max(offset-before.decoded.end, 0)
}

// afterEscapeAt moves an offset of the source out of the escape that it is inside, if any.
func (v view) afterEscapeAt(offset int) int {
	i, _ := slices.BinarySearchFunc(v.escapes, offset, func(e escape, at int) int { return cmp.Compare(e.source.start, at) })
	if i == 0 {
		return offset
	}
	return max(offset, v.escapes[i-1].source.end)
}
