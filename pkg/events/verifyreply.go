package events

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/llmbus/llmbus/pkg/llm"
)

// checkAgainstChunks records one breach for all the ways in which a message is not what its chunks make.
func (v *verifier) checkAgainstChunks(m *Message, reply llm.Reply, seqs []int64) {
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
	if !slices.Equal(m.SourceEventSeqs, seqs) {
		differences = append(differences, fmt.Sprintf("its sourceEventSeqs are %s, and the chunks are at %s", describeSeqs(m.SourceEventSeqs), describeSeqs(seqs)))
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

// textDifference quotes both texts around the place where they part.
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

// same compares values as they are stored, where empty is absent and raw JSON has no one spelling.
func same[T any](a, b *T) bool {
	return reflect.DeepEqual(a, b) || sameValue(plainJSON(a), plainJSON(b))
}

// describeSeqs writes seqs as ranges, and only the first few of those.
func describeSeqs(seqs []int64) string {
	var ranges []string
	for ; len(seqs) > 0 && len(ranges) < 4; seqs = seqs[1:] {
		first := seqs[0]
		for len(seqs) > 1 && seqs[1] == seqs[0]+1 {
			seqs = seqs[1:]
		}
		if ranges = append(ranges, fmt.Sprint(first)); seqs[0] != first {
			ranges[len(ranges)-1] += fmt.Sprint("-", seqs[0])
		}
	}
	if len(seqs) > 0 {
		ranges = append(ranges, "…")
	}
	return "[" + strings.Join(ranges, " ") + "]"
}
