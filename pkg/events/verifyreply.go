package events

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// checkAgainstChunks records one breach for all the ways in which a message is not what its chunks make.
func (v *verifier) checkAgainstChunks(m *Message, reply llm.Reply, seqs spans) {
	var differences []string
	if m.Message.Role != llm.RoleAssistant {
		differences = append(differences, fmt.Sprintf("its role is %.40q", m.Message.Role))
	}
	if difference := contentDifference(m.Message.Content, reply.Content); difference != "" {
		differences = append(differences, difference)
	}
	if !same(m.Usage, reply.Usage) {
		differences = append(differences, usageDifference(m.Usage, reply.Usage))
	}
	if !same(m.Message.Source.ReplayState, reply.ReplayState) {
		differences = append(differences, "its replayState is not that of the finish")
	}
	if !same(m.Response, reply.Response) {
		differences = append(differences, "its response is not that of the finish")
	}
	if cited := spansOf(m.SourceEventSeqs); !slices.Equal(cited, seqs) {
		differences = append(differences, fmt.Sprintf("its sourceEventSeqs are %s, and the chunks are at %s", cited, seqs))
	}
	v.require(differences == nil, "the message of turn %d step %d does not match its chunks: %s", m.Turn, m.Step, strings.Join(differences, "; "))
}

func (v *verifier) checkFailure(got, want llm.Failure) {
	if got != want {
		v.require(false, "the failure is not the one that ended the attempt: %s", textDifference(string(plainJSON(got)), string(plainJSON(want))))
	}
}

func usageDifference(got, want *llm.Usage) string {
	return fmt.Sprintf("its usage is %s, and the chunks give %s", plainJSON(got), plainJSON(want))
}

func contentDifference(got, want []llm.Block) string {
	if len(got) != len(want) {
		return fmt.Sprintf("it has %d blocks, and the chunks make %d", len(got), len(want))
	}
	for i := range got {
		if !same(&got[i], &want[i]) {
			return fmt.Sprintf("block %d %s", i+1, textDifference(string(plainJSON(got[i])), string(plainJSON(want[i]))))
		}
	}
	return ""
}

// textDifference quotes both texts around their first difference.
func textDifference(got, want string) string {
	const lead = 16
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	for at = max(at-lead, 0); at > 0 && !utf8.RuneStart(got[at]); {
		at--
	}
	return fmt.Sprintf("has `%.48s` in the place of `%.48s`", got[at:], want[at:])
}

// same compares values as they are stored, so an empty field equals an absent one, and JSON formatting is ignored.
func same[T any](a, b *T) bool {
	return reflect.DeepEqual(a, b) || sameValue(plainJSON(a), plainJSON(b))
}

// sameValue compares two JSON texts, ignoring white space, escapes and the order of keys.
func sameValue(a, b []byte) bool {
	if string(a) == string(b) {
		return true
	}
	var left, right any
	return json.Unmarshal(a, &left) == nil && json.Unmarshal(b, &right) == nil && reflect.DeepEqual(left, right)
}

// spans is a list of seqs, kept as ranges.
type spans []span

type span struct{ first, last int64 }

func spansOf(seqs []int64) (s spans) {
	for _, seq := range seqs {
		s = s.with(seq)
	}
	return s
}

func (s spans) with(seq int64) spans {
	if n := len(s); n > 0 && s[n-1].last == seq-1 {
		s[n-1].last = seq
		return s
	}
	return append(s, span{seq, seq})
}

// String gives only the first few ranges.
func (s spans) String() string {
	const shown = 4
	var ranges []string
	for _, r := range s[:min(len(s), shown)] {
		text := fmt.Sprint(r.first)
		if r.last != r.first {
			text = fmt.Sprint(r.first, "-", r.last)
		}
		ranges = append(ranges, text)
	}
	if len(s) > shown {
		ranges = append(ranges, "…")
	}
	return "[" + strings.Join(ranges, " ") + "]"
}
