// Package stable writes sessions as a test recording. Its files are packed, and leave out what
// varies by chance, so the same answers give the same bytes and a diff shows only what changed.
package stable

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/services/replayer"
)

// Options say how the recording will be replayed, and what it replaces.
type Options struct {
	// Matching tells which requests are equal, and so must keep their order.
	Matching replayer.Matching
	// KeepTimes keeps times and delays, for a paced replay. They differ in every recording.
	KeepTimes bool
	// Previous has the files that the recording replaces. A session takes the number of the one most like it,
	// and a reply that is the same keeps its provider's signatures.
	Previous Files
}

// Files are a recording's session files by their numbers, from 0. Numbers may be unused, but not 0.
type Files map[int][]byte

// session is one log on its way to a file.
type session struct {
	header *events.Header
	log    []events.Event // with the header, and what a fork inherited
	starts map[step]start // of its calls, by turn and step
	first  start

	parent   *session
	children []*session
	body     []byte // its lines after the header
	digest   []byte // of its body and its children's, without the ids of sessions
	number   int
}

// Of returns the recording of some sessions, which may come in any order.
func Of(logs []iter.Seq2[events.Event, error], o Options) (Files, error) {
	var sessions []*session
	for _, log := range logs {
		s, err := read(log)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, s)
	}
	roots, ids := link(sessions), replacements{}
	// A parent comes first, since it names what its children inherit.
	for _, s := range descend(roots) {
		s.noteStarts()
		if !s.header.IsHarness() { // that is replayed as it was written
			s.tidy(ids, o.KeepTimes)
		}
	}
	if err := rewriteAll(sessions, ids.replacer()); err != nil {
		return nil, err
	}
	if err := rewriteAll(sessions, earlierStates(sessions, o.Previous, o.Matching)); err != nil {
		return nil, err
	}
	if !o.Matching.ByOrder {
		orderEqualRequests(sessions, o.Matching)
	}
	if err := describe(sessions, roots); err != nil {
		return nil, err
	}
	if o.Matching.ByOrder {
		numberByStart(sessions)
	} else {
		numberLike(descend(roots), o.Previous)
	}
	files, names := Files{}, sessionNames(sessions).replacer()
	for _, s := range sessions {
		file, err := pack(s.log)
		if err != nil {
			return nil, err
		}
		files[s.number] = []byte(names.Replace(string(file)))
	}
	return files, nil
}

// read makes a copy of a log that can be changed, with a fork's seed as events.
func read(log iter.Seq2[events.Event, error]) (*session, error) {
	var file bytes.Buffer
	if err := new(events.Packer).WriteLog(&file, log); err != nil {
		return nil, err
	}
	if file.Len() == 0 {
		return nil, errors.New("a log is empty")
	}
	s := new(session)
	return s, s.load(file.Bytes())
}

func (s *session) load(file []byte) error {
	s.log = nil
	for e, err := range events.ReadFile(bytes.NewReader(file)) {
		if err != nil {
			return err
		}
		s.log = append(s.log, e)
	}
	s.header = s.log[0].Data.(*events.Header)
	return nil
}

func pack(log []events.Event) (file []byte, err error) {
	packer := events.Packer{Unnumbered: true}
	for _, e := range log {
		if file, err = packer.Append(file, e); err != nil {
			return nil, fmt.Errorf("session %s: %w", e.Session, err)
		}
	}
	return packer.Flush(file)
}

// rewriteAll makes the replacements. It does so in the files, so that it finds an id in whatever field it stands.
func rewriteAll(sessions []*session, replacer *strings.Replacer) error {
	for _, s := range sessions {
		file, err := pack(s.log)
		if err != nil {
			return err
		}
		if err := s.load([]byte(replacer.Replace(string(file)))); err != nil {
			return err
		}
	}
	return nil
}

// link connects parents and children, and returns the sessions that have no parent among the others.
func link(sessions []*session) (roots []*session) {
	byID := map[string]*session{}
	for _, s := range sessions {
		byID[s.header.ID] = s
	}
	for _, s := range sessions {
		parent := byID[s.header.ParentSession]
		if parent == nil || parent.descendsFrom(s) { // a deleted session's id can come again
			roots = append(roots, s)
		} else {
			s.parent, parent.children = parent, append(parent.children, s)
		}
	}
	return roots
}

func (s *session) descendsFrom(ancestor *session) bool {
	return s != nil && (s == ancestor || s.parent.descendsFrom(ancestor))
}

// descend lists each session before its children.
func descend(roots []*session) (all []*session) {
	for _, root := range roots {
		all = append(append(all, root), descend(root.children)...)
	}
	return all
}

// describe works out each session's body and digest, and sorts siblings by what they hold.
func describe(sessions, roots []*session) error {
	unnamed := replacements{}
	for _, s := range sessions {
		for _, id := range s.linkedIDs() {
			unnamed.addIfRandom(id, "")
		}
	}
	replacer := unnamed.replacer()
	for _, s := range slices.Backward(descend(roots)) {
		file, err := pack(s.log)
		if err != nil {
			return err
		}
		_, s.body, _ = bytes.Cut(file, []byte("\n"))
		slices.SortFunc(s.children, compareContent)
		sum := sha256.New()
		_, _ = replacer.WriteString(sum, string(file)) // a hash takes every write
		for _, child := range s.children {
			sum.Write(child.digest)
		}
		s.digest = sum.Sum(nil)
	}
	slices.SortFunc(roots, compareContent)
	return nil
}

func compareContent(a, b *session) int {
	return cmp.Or(cmp.Compare(a.header.ParentToolCall, b.header.ParentToolCall), cmp.Compare(a.chosenID(), b.chosenID()), bytes.Compare(a.digest, b.digest))
}
