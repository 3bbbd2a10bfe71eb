package redact

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
)

// compileBegun returns a pattern for any beginning of a match, at the end of a text.
func compileBegun(pattern string) (*regexp.Regexp, error) {
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	return regexp.Compile(`(?:` + orEnd(tree).String() + `)\z`)
}

// orEnd lets the end of the text stand in for each character that a pattern asks for.
func orEnd(re *syntax.Regexp) *syntax.Regexp {
	if re.Op == syntax.OpLiteral && len(re.Rune) > 1 {
		literal := re
		re = &syntax.Regexp{Op: syntax.OpConcat}
		for _, r := range literal.Rune {
			re.Sub = append(re.Sub, &syntax.Regexp{Op: syntax.OpLiteral, Flags: literal.Flags, Rune: []rune{r}})
		}
	}
	if len(re.Sub) == 0 {
		return &syntax.Regexp{Op: syntax.OpAlternate, Sub: []*syntax.Regexp{re, {Op: syntax.OpEndText}}}
	}
	for i, sub := range re.Sub {
		re.Sub[i] = orEnd(sub)
	}
	return re
}

// dropFragment shortens a redacted text that broke off in what could have become a match, such as half an address.
func (p *pass) dropFragment(pieces []*string) {
	text := join(pieces)
	end := len(text)
	for _, r := range p.rules {
		if at := r.begun.FindStringIndex(text); !strings.HasSuffix(r.text, text[at[0]:]) {
			end = min(end, at[0])
		}
	}
	if end == len(text) || !p.removes(Fragments) {
		return
	}
	surplus := len(text) - end
	for _, piece := range slices.Backward(pieces) {
		n := min(surplus, len(*piece))
		*piece, surplus = (*piece)[:len(*piece)-n], surplus-n
	}
}
