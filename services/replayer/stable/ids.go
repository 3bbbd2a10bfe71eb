package stable

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// replacements say what takes the place of a whole string, wherever a file has it.
type replacements map[string]string

func (r replacements) addIfRandom(id, name string) {
	if _, named := r[id]; !named && looksRandom(id) {
		r[id] = name
	}
}

func (r replacements) replacer() *strings.Replacer {
	var pairs []string
	for old, name := range r {
		pairs = append(pairs, string(rawjson.Quote(old)), string(rawjson.Quote(name)))
	}
	return strings.NewReplacer(pairs...)
}

var longWord = regexp.MustCompile(`[A-Za-z0-9]{8,}`)

// looksRandom tells 06hdfj8zqvegfavg, call_Zq3KxW9a and a UUID from ticket-7 and call_billing.
func looksRandom(id string) bool {
	return slices.ContainsFunc(longWord.FindAllString(id, -1), func(word string) bool {
		return len(word) >= 20 || strings.ContainsFunc(word[1:], func(c rune) bool { return !unicode.IsLower(c) })
	})
}

// namer names the random ids of one log by where they stand in it.
type namer struct {
	ids   replacements
	taken map[string]bool // the ids of its calls and runs
	runs  int
	last  events.CallRef
	// tools has the place of each of the latest reply's tool calls, from 1.
	tools map[string]int
	// provider has the ids in the attempt under way, in the order in which they came.
	provider []string
}

func newNamer(ids replacements, log []events.Event) *namer {
	n := &namer{ids: ids, taken: map[string]bool{}}
	for _, e := range log {
		switch d := e.Data.(type) {
		case *events.Request:
			n.taken[d.CallID] = true
		case *events.RunStarted:
			n.taken[d.RunID] = true
		}
	}
	return n
}

func (n *namer) name(id, format string, numbers ...any) {
	name := fmt.Sprintf(format, numbers...)
	for n.taken[name] {
		name += "_"
	}
	n.ids.addIfRandom(id, name)
	n.taken[n.ids[id]] = true
}

// note takes the log's next event, and its state before that.
func (n *namer) note(data events.Data, state *events.State) {
	switch d := data.(type) {
	case *events.RunStarted:
		n.runs++
		n.name(d.RunID, "run-%d", n.runs)
		if d.Root != nil && state.Header != nil {
			n.name(d.Root.RunID, "root") // unless its session is recorded too
		}
	case *events.Request:
		n.last = d.CallRef
		n.name(d.CallID, "call-%d-%d", d.Turn, d.Step)
		n.ids.addIfRandom(d.Labels[clientSessionLabel], clientSessionLabel)
	case *events.Retry:
		d.RetryID = retryID(d.CallRef, d.Retry)
	case *events.RetryStarted:
		d.RetryID = retryID(d.CallRef, d.Retry)
	case *events.Run:
		for i := range d.Chunks {
			n.noteProviderIDs(&d.Chunks[i])
		}
	case *events.Message:
		n.tools = map[string]int{}
		for i, call := range d.Message.ToolCalls() {
			n.tools[call.ID] = i + 1
		}
		n.nameProviderIDs(state)
	case *events.RequestError:
		n.nameProviderIDs(state)
		n.noteFailure(d.Failure)
	}
	if ref := toolRefOf(data); ref != nil {
		n.name(ref.Key, "tool-%d-%d-%d", n.last.Turn, n.last.Step, n.tools[ref.ToolCallID])
	}
}

func retryID(call events.CallRef, retry int) string {
	return fmt.Sprintf("retry-%d-%d-%d", call.Turn, call.Step, retry)
}

func (n *namer) noteProviderIDs(c *llm.Chunk) {
	found := []string{c.ID}
	if c.Block != nil {
		found = append(found, c.Block.ID, itemID([]byte(c.Block.Native.JSON)))
	}
	if c.Native != nil && c.Type == llm.ChunkBlockStart {
		found = append(found, itemID([]byte(c.Native.JSON)))
	}
	if c.Response != nil {
		found = append(found, c.Response.ID, c.Response.RequestID)
	}
	if c.ReplayState != nil {
		for _, state := range c.ReplayState.Blocks {
			found = append(found, itemID(state), itemID(rawjson.Member(state, "own")))
		}
	}
	if c.Reason != nil && c.Reason.Failure != nil {
		found = append(found, c.Reason.Failure.RequestID)
	}
	for _, id := range found {
		if id != "" && !slices.Contains(n.provider, id) {
			n.provider = append(n.provider, id)
		}
	}
}

// itemID returns the id of a provider's item, unless that has encrypted content, which holds for that id alone.
func itemID(item []byte) string {
	if isEncrypted(item) {
		return ""
	}
	return rawjson.StringAt(item, "id")
}

// nameProviderIDs derives an attempt's ids from its place in the conversation and from what it says.
// So two sessions that got the same reply hold the same ids, and a replay may give either reply to either.
func (n *namer) nameProviderIDs(state *events.State) {
	if call := state.Call; call != nil {
		said := sha256.New()
		fmt.Fprintln(said, len(state.History()), call.Request.Turn, call.Request.Step, call.LastAttempt().Attempt)
		for _, b := range call.Reply().Content {
			fmt.Fprintf(said, "%q %q %q\n", b.Text, b.Name, b.Arguments)
		}
		for i, id := range n.provider {
			// A provider may insist on its prefix, such as msg_.
			prefix := id[:strings.IndexAny(id, "_-")+1]
			if looksRandom(prefix) || len(prefix) > len("srvtoolu_") {
				prefix = ""
			}
			n.ids.addIfRandom(id, fmt.Sprintf("%s%x%d", prefix, said.Sum(nil)[:4], i))
		}
	}
	n.provider = nil
}

// noteFailure notes a message that quotes a request's id or a port.
func (n *namer) noteFailure(f llm.Failure) {
	message := port.ReplaceAllString(f.Message, "$1")
	if name, ok := n.ids[f.RequestID]; ok {
		message = strings.ReplaceAll(message, f.RequestID, name)
	}
	if message != f.Message {
		n.ids[f.Message] = message
	}
}

// chosenID returns the session's id, unless that is random.
func (s *session) chosenID() string {
	if looksRandom(s.header.ID) {
		return ""
	}
	return s.header.ID
}

// linkedIDs returns the id of the session, and of each that it names.
func (s *session) linkedIDs() []string {
	ids := []string{s.header.ID, s.header.ParentSession}
	for _, e := range s.log {
		switch d := e.Data.(type) {
		case *events.ToolCall:
			ids = append(ids, d.Child)
		case *events.RunStarted:
			if d.Root != nil {
				ids = append(ids, d.Root.Session)
			}
		}
	}
	return ids
}

// sessionNames names each session that has a random id after its file.
func sessionNames(sessions []*session) replacements {
	names, taken := replacements{}, map[string]bool{}
	for _, s := range sessions {
		taken[s.header.ID] = true
	}
	for _, s := range sessions {
		name := fmt.Sprint("session-", s.number)
		for taken[name] {
			name += "_"
		}
		names.addIfRandom(s.header.ID, name)
	}
	for _, s := range sessions {
		for _, id := range s.linkedIDs() {
			names.addIfRandom(id, "unrecorded")
		}
	}
	return names
}
