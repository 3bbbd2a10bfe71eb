package wire

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"regexp"
	"slices"
	"strconv"

	"github.com/llmbus/llmbus/pkg/llm"
)

// Arrange returns a history in the order that every provider wants. What
// answers an assistant message comes straight after it, as one user message of
// tool results in the order of the calls, each with its call's Name.
//
// A call whose id the provider would refuse, or which an earlier call has used,
// gets another; a message with replay state keeps its ids, since the state may
// refer to them. The new id depends only on what came before, so that a cached
// prefix stays the same from turn to turn.
//
// A request that is sent as the client wrote it keeps its order, and may repeat an id.
func (t *Translation) Arrange(accepts func(m *llm.Message, id string) bool) []llm.Message {
	messages := t.Messages
	h := history{Translation: t, accepts: accepts, out: make([]llm.Message, 0, len(messages)), used: map[string]int{}, calls: map[string][]call{}}
	for len(messages) > 0 {
		if messages[0].Role == llm.RoleAssistant {
			h.addAssistant(messages[0])
			messages = messages[1:]
			continue
		}
		run := slices.IndexFunc(messages, func(m llm.Message) bool { return m.Role == llm.RoleAssistant })
		if run < 0 {
			run = len(messages)
		}
		h.addInput(messages[:run])
		messages = messages[run:]
	}
	return h.out
}

var plainID = regexp.MustCompile(`^[\w-]{1,64}$`)

// PlainID is the rule for call ids that Anthropic and the Responses API share.
func PlainID(_ *llm.Message, id string) bool { return plainID.MatchString(id) }

type history struct {
	*Translation
	accepts func(*llm.Message, string) bool
	out     []llm.Message
	used    map[string]int    // how often each id has been seen
	calls   map[string][]call // unanswered, by the id that they came with
	count   int
}

type call struct {
	id, name string
	position int
}

func (h *history) addAssistant(m llm.Message) {
	m.Content = slices.Clone(m.Content)
	first := h.count
	for i, b := range m.Content {
		if b.Type != llm.BlockToolCall {
			continue
		}
		if m.Source.ReplayState == nil && (h.used[b.ID] > 0 && !h.AsSent || !h.accepts(&m, b.ID)) {
			h.Change("messages", llm.Replaced, "a tool call's id is one that the provider would refuse")
			m.Content[i].ID = substituteID(b.ID, h.used[b.ID])
		}
		h.used[b.ID]++
		waiting := h.calls[b.ID]
		if len(waiting) > 0 && waiting[0].position < first {
			waiting = nil // an earlier message's, never answered
		}
		h.calls[b.ID] = append(waiting, call{m.Content[i].ID, b.Name, h.count})
		h.count++
	}
	h.out = append(h.out, m)
}

// substituteID returns nine letters and digits, the one form that every provider accepts.
func substituteID(id string, repeat int) string {
	sum := sha256.Sum256([]byte(strconv.Itoa(repeat) + " " + id))
	return base32.StdEncoding.EncodeToString(sum[:])[:9]
}

// answer pairs a tool result with its call, and returns that call's position.
func (h *history) answer(result *llm.Block) (position int) {
	waiting := h.calls[result.ToolCallID]
	if len(waiting) == 0 {
		return 0
	}
	h.calls[result.ToolCallID] = waiting[1:]
	result.ToolCallID, result.Name = waiting[0].id, waiting[0].name
	return waiting[0].position
}

func (h *history) addInput(messages []llm.Message) {
	if h.AsSent {
		h.addInPlace(messages)
		return
	}
	var results []llm.Block
	var rest []llm.Message
	positions := map[string]int{}
	for _, m := range messages {
		answers, others := Partition(m.Content, llm.BlockToolResult)
		for _, b := range answers {
			position := h.answer(&b)
			positions[b.ToolCallID] = position
			results = append(results, b)
		}
		if others != nil {
			rest = append(rest, llm.Message{Role: m.Role, Content: others, Native: m.Native})
		}
	}
	byCall := func(a, b llm.Block) int { return cmp.Compare(positions[a.ToolCallID], positions[b.ToolCallID]) }
	if !slices.IsSortedFunc(results, byCall) {
		h.Change("messages", llm.Replaced, "tool results are put in the order of their calls")
		slices.SortStableFunc(results, byCall)
	}
	if results != nil {
		h.out = append(h.out, llm.User(results...))
	}
	h.out = append(h.out, rest...)
}

func (h *history) addInPlace(messages []llm.Message) {
	for _, m := range messages {
		m.Content = slices.Clone(m.Content)
		for i := range m.Content {
			if m.Content[i].Type == llm.BlockToolResult {
				h.answer(&m.Content[i])
			}
		}
		h.out = append(h.out, m)
	}
}
