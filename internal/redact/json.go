package redact

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
)

// isJSON reports whether a text is an object or an array, such as a tool call's arguments.
func isJSON(text string) bool {
	text = strings.TrimSpace(text)
	return text != "" && (text[0] == '{' || text[0] == '[') && json.Valid([]byte(text))
}

// token is a number, or what stands between the quotes of a string.
type token struct {
	span
	number, name bool
}

// tokens lists the strings and numbers of valid JSON.
func tokens(text string) (all []token) {
	for at := 0; at < len(text); at++ {
		switch c, start := text[at], at; {
		case c == '"':
			for at++; text[at] != '"'; at++ {
				if text[at] == '\\' {
					at++
				}
			}
			all = append(all, token{span: span{start + 1, at}})
		case c == ':':
			all[len(all)-1].name = true
		case c == '-' || '0' <= c && c <= '9':
			for at+1 < len(text) && strings.IndexByte("0123456789+-.eE", text[at+1]) >= 0 {
				at++
			}
			all = append(all, token{span: span{start, at + 1}, number: true})
		}
	}
	return all
}

// editsInJSON matches in each string and number by itself, so that \S+ stops at a quote and the JSON stays valid.
func (r rule) editsInJSON(text string, depth int) (found []edit) {
	all := tokens(text)
	for _, t := range all {
		source := text[t.start:t.end]
		view, _ := unescape(source, jsonEscape)
		for _, e := range fitted(t, source, view.inSource(r.edits(view.text, min(depth+1, maxDepth)))) {
			e.start, e.end = t.start+e.start, t.start+e.end
			found = append(found, e)
		}
	}
	return r.union(append(found, r.acrossTokens(text, all, found)...))
}

// fitted makes the edits of one token keep its type: a string's are escaped, and a number that would be none becomes 0.
func fitted(t token, source string, edits []edit) []edit {
	if t.number && len(edits) > 0 {
		number := apply(source, edits, nil)
		if json.Unmarshal([]byte(number), new(float64)) != nil || number == "null" {
			number = "0"
		}
		return []edit{{0, len(source), number, number == source}}
	}
	for i, e := range edits {
		quoted := rawjson.Quote(e.text)
		edits[i].text = string(quoted[1 : len(quoted)-1])
	}
	return edits
}

// acrossTokens serves a rule that finds a value by its name, such as password\W+\w+ or one that spells out quotes.
// If its text would break the JSON, it takes the place of only the values in the match.
func (r rule) acrossTokens(text string, all []token, within []edit) []edit {
	var whole, values []edit
	spellsQuotes := strings.Contains(r.pattern.String(), `"`)
	for _, e := range r.matches(text) {
		first, _ := slices.BinarySearchFunc(all, e.start+1, func(t token, at int) int { return cmp.Compare(t.end, at) })
		end, _ := slices.BinarySearchFunc(all, e.end, func(t token, at int) int { return cmp.Compare(t.start, at) })
		touched := all[first:max(first, end)]
		member := len(touched) == 2 && touched[0].name
		quoted := spellsQuotes && strings.Contains(text[e.start:e.end], `"`) && (len(touched) != 1 || e.start < touched[0].start || e.end > touched[0].end)
		if e.done || !member && !quoted || overlaps(within, e) {
			continue
		}
		whole = append(whole, e)
		for _, t := range touched {
			if !t.name && t.start < t.end {
				source := text[t.start:t.end]
				value := fitted(t, source, []edit{{end: len(source), text: r.text}})[0]
				values = append(values, edit{t.start, t.end, value.text, value.text == source})
			}
		}
	}
	if len(whole) == 0 || isJSON(apply(text, whole, nil)) {
		return whole
	}
	return values
}

// mapJSON rebuilds valid JSON. visit gets each value with the names of the members that lead to it,
// and returns what takes its place, or nil to keep it and look inside.
func mapJSON(value []byte, path []string, visit func(path []string, value []byte) []byte) []byte {
	if replacement := visit(path, value); replacement != nil {
		return replacement
	}
	switch {
	case rawjson.Is(value, '['):
		return rawjson.MapItems(value, func(item []byte) []byte { return mapJSON(item, path, visit) })
	case rawjson.Is(value, '{'):
		return rawjson.MapMembers(value, func(name string, member []byte) []byte { return mapJSON(member, append(path, name), visit) })
	default:
		return value
	}
}
