package redact

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

// Kind is a kind of content that may hold a text where no rule can see it.
type Kind string

// The kinds. Each is removed unless the user keeps it.
const (
	State      Kind = "state"
	Logprobs   Kind = "logprobs"
	Opaque     Kind = "opaque"
	Media      Kind = "media"
	Embeddings Kind = "embeddings"
	Digests    Kind = "digests"
	Fragments  Kind = "fragments"
)

// Kinds lists the kinds.
func Kinds() []Kind { return []Kind{State, Logprobs, Opaque, Media, Embeddings, Digests, Fragments} }

var descriptions = map[Kind]string{
	State:      "a provider's private state, such as signatures and encrypted reasoning",
	Logprobs:   "log probabilities, which spell the text again",
	Opaque:     "encrypted or encoded values in native fields",
	Media:      "images, documents and audio",
	Embeddings: "vectors, from which a text can be guessed",
	Digests:    "hashes of requests, against which a guess can be checked",
	Fragments:  "the end of a failed attempt's text, where a match may have begun",
}

func (r *Redactor) add(p *pass) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, n := range p.replaced {
		r.replaced[i] += n
	}
	for kind, n := range p.removed {
		r.removed[kind] += n
	}
}

// Report says what has been done to the logs so far: a line for each rule, and one for each kind that was removed.
// A rule goes by its number, since its pattern may be the very text that must not be shown.
func (r *Redactor) Report() (lines []string) {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, n := range r.replaced {
		if n == 0 {
			lines = append(lines, fmt.Sprintf("rule %d matched nothing", i+1))
		} else {
			lines = append(lines, fmt.Sprintf("rule %d put %q in %s", i+1, r.rules[i].text, english.Plural(n, "place", "")))
		}
	}
	for _, kind := range Kinds() {
		if n := r.removed[kind]; n > 0 {
			lines = append(lines, fmt.Sprintf("removed %s in %s: %s", kind, english.Plural(n, "place", ""), descriptions[kind]))
		}
	}
	return lines
}
