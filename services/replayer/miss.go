package replayer

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// A diff is kept short: people read it, and three events store it.
const (
	maxDiffLines = 60
	maxLineBytes = 200
	leadBytes    = 60 // of a long line, before its first difference
)

// nearest is the recorded request that is most like a live one.
type nearest struct {
	call     *call
	distance [3]int
	head     llm.Request   // with the messages that follow the history
	history  []llm.Message // shared with the log's state, which never changes it
	shared   int           // how many messages both begin with
}

// explainMiss describes a miss, with a diff against the nearest recorded request.
// A Recording holds only the digests of its requests, so this reads the files again.
func (rec *Recording) explainMiss(live llm.Request, wanted fingerprint) string {
	rec.rereading.Lock()
	defer rec.rereading.Unlock()
	miss := fmt.Sprintf("no request in %s matches this one", rec.path)
	var best nearest
	for _, s := range rec.scripts {
		if err := rec.search(s, live, wanted, &best); err != nil {
			return fmt.Sprintf("%s, and it cannot be read again for a diff: %v", miss, err)
		}
	}
	if best.call == nil {
		return miss + ": it holds no calls, or has changed since it was loaded"
	}
	recorded := best.head
	recorded.Model, recorded.Messages = best.call.model, slices.Concat(best.history, best.head.Messages)
	if rec.sameModel(rec.matching.strip(recorded.Model), live.Model) {
		live.Model = recorded.Model
	}
	from := max(best.shared-1, 0)
	return fmt.Sprintf("%s. The nearest is %s:\n%s", miss, best.call, diff(rec.matching.render(recorded, from), rec.matching.render(live, from)))
}

func (rec *Recording) search(s *script, live llm.Request, wanted fingerprint, best *nearest) error {
	log, calls := follower{Matching: rec.matching}, s.calls
	liveEnd := text(rec.matching.message(last(live.Messages)))
	for e, err := range events.ReadPath(s.path) {
		if err != nil || len(calls) == 0 {
			return err
		}
		if log.apply(e) != nil || e.Seq != calls[0].seq || e.Type() != events.TypeRequest {
			continue
		}
		got := log.current()
		n := nearest{call: calls[0], head: log.state.RequestParts(), history: log.state.History()}
		n.shared = sort.Search(min(len(got.messages), len(wanted.messages)), func(i int) bool { return got.messages[i] != wanted.messages[i] })
		end := text(rec.matching.message(last(append([]llm.Message{last(n.history)}, n.head.Messages...))))
		n.distance = [3]int{
			max(len(got.messages), len(wanted.messages)) - n.shared + 2*abs(len(got.messages)-len(wanted.messages)),
			count(got.setup != wanted.setup, got.options != wanted.options, !rec.sameModel(rec.matching.strip(n.call.model), live.Model)),
			wordDistance(end, liveEnd),
		}
		if best.call == nil || slices.Compare(n.distance[:], best.distance[:]) < 0 {
			*best = n
		}
		calls = calls[1:]
	}
	return nil
}

func abs(n int) int { return max(n, -n) }

// wordDistance counts the words that only one of two texts has.
func wordDistance(a, b string) (n int) {
	balance := map[string]int{}
	for word := range strings.FieldsSeq(a) {
		balance[word]++
	}
	for word := range strings.FieldsSeq(b) {
		balance[word]--
	}
	for _, more := range balance {
		n += abs(more)
	}
	return n
}

// render prints what matching compares, leaving out the messages before from.
func (m Matching) render(r llm.Request, from int) string { return text(m.fields(r, from)) }

func (m Matching) fields(r llm.Request, from int) []field {
	fields := slices.Concat([]field{m.field("model", cmp.Or(r.Model, "(any)"))}, m.setup(r), m.options(r))
	for i := from; i < len(r.Messages); i++ {
		for _, f := range m.message(r.Messages[i]) {
			fields = append(fields, field{fmt.Sprintf("message %d, %s", i+1, strings.TrimSpace(f.label)), f.text})
		}
	}
	return fields
}

// showEnds makes a difference in line ends, or in the white space before them, visible.
var showEnds = strings.NewReplacer("\r", `\r`, " \n", "␣\n    ", "\t\n", "\\t\n    ", "\n", "\n    ")

func text(fields []field) string {
	var out strings.Builder
	for _, f := range fields {
		out.WriteString(f.label + ": " + strings.TrimSuffix(showEnds.Replace(f.text+"\n"), "    "))
	}
	return out.String()
}

// diff returns a unified diff of bounded size, in which the first difference shows however long its line is.
func diff(recorded, live string) string {
	same := 0
	for same < min(len(recorded), len(live)) && recorded[same] == live[same] {
		same++
	}
	if start := strings.LastIndexByte(recorded[:same], '\n') + 1; same-start > maxLineBytes-leadBytes {
		head, lead := recorded[:runeStart(recorded, start+leadBytes)], runeStart(recorded, same-leadBytes)
		recorded, live = head+"…"+recorded[lead:], head+"…"+live[lead:]
	}
	lines := strings.SplitN(strings.TrimSuffix(udiff.Unified("recorded", "live", recorded, live), "\n"), "\n", maxDiffLines+1)
	if len(lines) > maxDiffLines {
		lines[maxDiffLines] = "…"
	}
	for i, line := range lines {
		if len(line) > maxLineBytes {
			lines[i] = line[:runeStart(line, maxLineBytes)] + "…"
		}
	}
	return strings.Join(lines, "\n")
}

func runeStart(s string, i int) int {
	for i > 0 && !utf8.RuneStart(s[i]) {
		i--
	}
	return i
}
