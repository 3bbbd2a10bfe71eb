package stable

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/llmbus/llmbus/pkg/events"
)

// commonLine is how many files may have a line before it says nothing of which is which.
const commonLine = 64

// numberByStart is for a recording that is replayed by order, which then is that of its files.
func numberByStart(sessions []*session) {
	slices.SortStableFunc(sessions, func(a, b *session) int { return a.first.compare(b.first) })
	for i, s := range sessions {
		s.number = i
	}
}

// previousFile is what matters of a file that is being replaced.
type previousFile struct {
	header *events.Header
	lines  int
}

// numberLike gives each session the number of the previous file that is most like it, and the rest the lowest that are free.
// Each parent stands before its children.
func numberLike(sessions []*session, previous Files) {
	files, byLine := map[int]previousFile{}, map[string][]int{}
	for number, file := range previous {
		first, body, _ := bytes.Cut(file, []byte("\n"))
		e, _ := events.ParseLine(first)
		header, ok := e.Data.(*events.Header)
		if !ok {
			continue // it is like no session
		}
		lines := linesOf(body, header.ID)
		files[number] = previousFile{header, len(lines)}
		for line := range lines {
			byLine[line] = append(byLine[line], number)
		}
	}
	used := map[int]bool{}
	for _, generation := range generations(sessions) {
		for _, p := range pairs(generation, files, byLine) {
			if p.session.number < 0 && !used[p.number] {
				p.session.number, used[p.number] = p.number, true
			}
		}
	}
	rest := slices.DeleteFunc(slices.Clone(sessions), func(s *session) bool { return s.number >= 0 })
	if len(rest) == 0 && len(sessions) > 0 && !used[0] { // a recording is found by its first file
		rest = append(rest, slices.MaxFunc(sessions, func(a, b *session) int { return cmp.Compare(a.number, b.number) }))
	}
	free := 0
	for _, s := range rest {
		for used[free] {
			free++
		}
		s.number, used[free] = free, true
	}
}

// linesOf returns the set of a body's lines, in which the session's id counts as one more.
func linesOf(body []byte, id string) map[string]bool {
	lines := map[string]bool{id: true}
	for line := range bytes.Lines(body) {
		lines[string(bytes.TrimSpace(line))] = true
	}
	return lines
}

// generations groups sessions by how many ancestors they have, and marks each as having no number.
func generations(sessions []*session) (all [][]*session) {
	depth := map[*session]int{nil: -1}
	for _, s := range sessions {
		s.number, depth[s] = -1, depth[s.parent]+1
		if depth[s] == len(all) {
			all = append(all, nil)
		}
		all[depth[s]] = append(all[depth[s]], s)
	}
	return all
}

// pair is a session and a previous file that it could replace.
type pair struct {
	session *session
	number  int
	score   float64
}

// pairs returns the best first. The same id counts most, then the same place under the same parent, then the share of equal lines.
func pairs(sessions []*session, files map[int]previousFile, byLine map[string][]int) (all []pair) {
	for _, s := range sessions {
		lines, shared := linesOf(s.body, s.chosenID()), map[int]int{}
		for line := range lines {
			if numbers := byLine[line]; len(numbers) <= commonLine {
				for _, number := range numbers {
					shared[number]++
				}
			}
		}
		for _, number := range slices.Sorted(maps.Keys(shared)) {
			old := files[number]
			if (old.header.ParentSession == "") != (s.header.ParentSession == "") {
				continue
			}
			score := float64(shared[number]) / float64(max(len(lines), old.lines))
			if old.header.ID == s.header.ID {
				score += 4
			}
			if s.parent != nil && s.parent.number >= 0 && files[s.parent.number].header.ID == old.header.ParentSession && old.header.ParentToolCall == s.header.ParentToolCall {
				score += 2
			}
			all = append(all, pair{s, number, score})
		}
	}
	slices.SortStableFunc(all, func(a, b pair) int { return cmp.Compare(b.score, a.score) })
	return all
}
