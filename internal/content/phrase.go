package content

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// contextRunes is how much of the text on each side of a phrase is quoted.
const contextRunes = 60

// Phrase is a text to find, in upper or lower case.
type Phrase struct{ folded string }

// NewPhrase prepares a text to be found.
func NewPhrase(text string) Phrase { return Phrase{fold(text)} }

// fold keeps the number of runes, so that a place in the folded text is a place in the original.
func fold(text string) string {
	return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, text)
}

// Place is where a phrase stands: the index of a call among the session's own, and the text with what is around it.
type Place struct {
	Call                int
	Before, Text, After string
}

// MaxPlaceBytes bounds the text of a Place.
func (p Phrase) MaxPlaceBytes() int {
	return utf8.UTFMax * (utf8.RuneCountInString(p.folded) + 2*contextRunes)
}

// Find returns the first place of the phrase in a log's prompts, replies and tool calls, or nil.
// What a fork inherited is its parent's, and is passed over.
func (p Phrase) Find(log iter.Seq2[events.Event, error]) (*Place, error) {
	var (
		seedLength int64
		ended      int // calls
		streamed   = streamedText{}
	)
	for e, err := range log {
		if err != nil {
			return nil, err
		}
		if header, ok := e.Data.(*events.Header); ok {
			seedLength = header.SeedLength
		}
		if e.Seq < seedLength {
			continue
		}
		var texts []string
		switch d := e.Data.(type) {
		case *events.Run:
			streamed.add(d.Chunks)
		case *events.Message:
			clear(streamed) // the message has the same text
		case *events.RequestError, *events.Failed:
			texts = streamed.take()
		}
		for _, m := range Messages(e) {
			texts = appendTexts(texts, m.Content)
		}
		if place := p.first(texts, ended); place != nil {
			return place, nil
		}
		if e.Type().Kind() == events.KindOutcome {
			ended++
		}
	}
	return p.first(streamed.take(), ended), nil
}

// appendTexts adds each block's text, and that of several as one: a provider cuts a sentence in two where a citation begins.
func appendTexts(texts []string, blocks []llm.Block) []string {
	for i := range blocks {
		texts = appendTexts(append(texts, blocks[i].Text, blocks[i].Arguments), blocks[i].Content)
	}
	if len(blocks) > 1 {
		texts = append(texts, llm.Message{Content: blocks}.Text())
	}
	return texts
}

// first also looks in what a text says as JSON, where models and tools may write é as \u00e9.
func (p Phrase) first(texts []string, call int) *Place {
	for _, text := range texts {
		if place := cmp.Or(p.in(text, call), p.in(unescaped(text), call)); place != nil {
			return place
		}
	}
	return nil
}

// unescaped returns the strings of a JSON text that has escapes, one to a line, and otherwise nothing.
func unescaped(text string) string {
	if !strings.Contains(text, `\`) || !json.Valid([]byte(text)) {
		return ""
	}
	var all strings.Builder
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		token, err := decoder.Token()
		if err != nil {
			return all.String()
		}
		if s, ok := token.(string); ok {
			all.WriteString(s + "\n")
		}
	}
}

func (p Phrase) in(text string, call int) *Place {
	folded := fold(text)
	at := strings.Index(folded, p.folded)
	if at < 0 {
		return nil
	}
	start := utf8.RuneCountInString(folded[:at])
	_, rest := cutRunes(text, start-contextRunes)
	before, rest := cutRunes(rest, min(start, contextRunes))
	found, rest := cutRunes(rest, utf8.RuneCountInString(p.folded))
	after, _ := cutRunes(rest, contextRunes)
	return &Place{call, strings.Clone(before), strings.Clone(found), strings.Clone(after)}
}

func cutRunes(text string, n int) (head, tail string) {
	for i := range text {
		if n <= 0 {
			return text[:i], text[i:]
		}
		n--
	}
	return text, ""
}

// streamedText joins an attempt's chunks, by block. It is all there is of a reply that failed or is under way.
type streamedText map[int][]byte

func (s streamedText) add(chunks []llm.Chunk) {
	for i := range chunks {
		c := &chunks[i]
		s[c.Index] = append(append(s[c.Index], c.Text...), c.ArgumentsDelta...)
	}
}

func (s streamedText) take() (texts []string) {
	for _, index := range slices.Sorted(maps.Keys(s)) {
		texts = append(texts, string(s[index]))
	}
	clear(s)
	return texts
}
