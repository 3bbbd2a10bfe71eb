package fault

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Redacted stands in the place of a secret.
const Redacted = "[redacted]"

const (
	maxMessageBytes   = 2000
	maxRequestIDBytes = 200

	// Anything shorter is a placeholder, and masking it would only garble words.
	shortestSecret = 4
)

// Mask makes failures fit to store and show.
type Mask struct{ secrets *strings.Replacer }

// NewMask returns a Mask that hides the secrets, also as a URL or JSON would spell them.
func NewMask(secrets []string) Mask {
	var pairs []string
	for _, s := range spellingsOf(secrets) {
		pairs = append(pairs, s, Redacted)
	}
	return Mask{strings.NewReplacer(pairs...)}
}

// spellingsOf puts the longest first, or a secret that begins with another would keep its end.
func spellingsOf(secrets []string) []string {
	var spellings []string
	inJSON := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	for _, s := range secrets {
		if len(s) >= shortestSecret {
			quoted := inJSON.Replace(s)
			spellings = append(spellings, s, url.QueryEscape(s), quoted, strings.ReplaceAll(quoted, "/", `\/`))
		}
	}
	slices.SortFunc(spellings, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	return slices.Compact(spellings)
}

// Apply returns the failure with no secret in it, and with its text as one short, printable line.
func (m Mask) Apply(f llm.Failure) *llm.Failure {
	f.Message = m.line(f.Message, maxMessageBytes)
	f.RequestID = m.line(f.RequestID, maxRequestIDBytes)
	return &f
}

// RequestID returns the id in a response's headers, fit to store and show.
func (m Mask) RequestID(header http.Header) string {
	return m.line(RequestID(header), maxRequestIDBytes)
}

func (m Mask) line(text string, limit int) string {
	// Masking follows the cleaning, which could join a secret up, and precedes the cut, which could leave half of one.
	if text = m.secrets.Replace(strings.ToValidUTF8(text, "")); len(text) > limit {
		text = text[:limit] + "…"
	}
	words := strings.FieldsFunc(strings.ToValidUTF8(text, ""), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	return strings.Join(words, " ")
}
