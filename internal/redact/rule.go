package redact

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// rule replaces what its pattern matches with a literal text.
type rule struct {
	pattern *regexp.Regexp
	text    string
	// begun matches the end of a text if more text could make it a match.
	begun *regexp.Regexp
}

func parseRule(text string) (rule, error) {
	const arrow = "=>"
	at := strings.LastIndex(text, arrow)
	if at <= 0 {
		return rule{}, fmt.Errorf("bad redaction rule %.140q: want REGEXP=>TEXT", text)
	}
	pattern, err := regexp.Compile(text[:at])
	var begun *regexp.Regexp
	if err == nil {
		begun, err = compileBegun(text[:at])
	}
	if err != nil {
		return rule{}, fmt.Errorf("bad redaction rule %.140q: %w", text, err)
	}
	return rule{pattern, strings.ToValidUTF8(text[at+len(arrow):], "\ufffd"), begun}, nil
}

// edit puts text in the place of the bytes from start to end.
type edit struct {
	start, end int
	text       string
	// done marks a match inside the rule's own text, which an earlier redaction has put there.
	done bool
}

func byStart(a, b edit) int { return cmp.Compare(a.start, b.start) }

// edits finds the rule's matches, as they are written, behind escapes and in base64. They are in order, and do not overlap.
func (r rule) edits(text string, depth int) []edit {
	if isJSON(text) {
		return r.editsInJSON(text, depth)
	}
	found := r.matches(text)
	if depth == maxDepth {
		return found
	}
	found = r.union(slices.Concat(r.editsInBase64(text, depth), found))
	view, escaped := unescape(text, anyEscape)
	if !escaped {
		return found
	}
	hidden := view.inSource(r.edits(view.text, depth+1))
	for i, e := range found {
		// In `\nalice`, the n belongs to the escape.
		if start := view.afterEscapeAt(e.start); start < e.end && overlaps(hidden, e) {
			found[i] = r.replace(text, start, e.end)
		}
	}
	return r.union(slices.Concat(hidden, found))
}

func (r rule) matches(text string) (found []edit) {
	for _, at := range r.pattern.FindAllStringIndex(text, -1) {
		if at[0] < at[1] {
			found = append(found, r.replace(text, at[0], at[1]))
		}
	}
	return found
}

func (r rule) replace(text string, start, end int) edit {
	from, to := max(end-len(r.text), 0), min(start+len(r.text), len(text))
	return edit{start, end, r.text, from < to && strings.Contains(text[from:to], r.text)}
}

// union makes one edit of those that overlap.
func (r rule) union(edits []edit) (merged []edit) {
	slices.SortStableFunc(edits, byStart)
	for _, e := range edits {
		if len(merged) == 0 || merged[len(merged)-1].end <= e.start {
			merged = append(merged, e)
		} else if last := &merged[len(merged)-1]; e.end > last.end {
			*last = edit{last.start, e.end, r.text, last.done && e.done}
		}
	}
	return merged
}

// overlaps reports whether e shares a byte with one of the edits, which are in order.
func overlaps(edits []edit, e edit) bool {
	i, _ := slices.BinarySearchFunc(edits, e.start+1, func(other edit, at int) int { return cmp.Compare(other.end, at) })
	return i < len(edits) && edits[i].start < e.end
}

// apply makes the edits, and moves each of the ascending offsets with the text.
// An offset inside a match moves to the end of its replacement.
func apply(text string, edits []edit, offsets []int) string {
	var out strings.Builder
	from := 0
	for _, e := range append(slices.Clip(edits), edit{start: len(text), end: len(text)}) {
		if e.done {
			continue
		}
		for ; len(offsets) > 0 && offsets[0] <= e.start; offsets = offsets[1:] {
			offsets[0] = out.Len() + max(offsets[0]-from, 0)
		}
		out.WriteString(text[from:e.start])
		out.WriteString(e.text)
		from = e.end
	}
	return out.String()
}
