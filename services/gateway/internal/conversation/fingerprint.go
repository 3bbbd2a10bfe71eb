package conversation

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"hash"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Fingerprint identifies a conversation up to some message, however a client has rewritten
// its replies or moved its cache marks. It only says where to look: Extend compares the messages.
type Fingerprint [16]byte

func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// ParseFingerprint reports whether a text is one that String returns.
func ParseFingerprint(text string) (f Fingerprint, valid bool) {
	decoded, err := hex.DecodeString(text)
	copy(f[:], decoded)
	return f, err == nil && len(decoded) == len(f)
}

// Scope returns the fingerprint of an empty conversation. Conversations in different scopes never share one.
func Scope(parts ...string) Fingerprint {
	h := newHasher()
	h.write(parts...)
	return h.sum()
}

// Then returns the fingerprint of a conversation after the reply to it.
func (f Fingerprint) Then(reply llm.Message) Fingerprint { return newHasher().then(f, reply) }

// Exchange is a reply in a conversation, with all that came before it.
type Exchange struct {
	Asked, Answered Fingerprint // without the reply, and with it
	Length          int         // in messages, with the reply
}

// Outline is what finds a conversation in the log.
type Outline struct {
	Exchanges []Exchange
	Whole     Fingerprint
}

// OutlineOf takes messages as events.SplitResults returns them.
func OutlineOf(scope Fingerprint, messages []llm.Message) Outline {
	o, h := Outline{Whole: scope}, newHasher()
	for i, m := range messages {
		asked := o.Whole
		o.Whole = h.then(asked, m)
		if m.Role == llm.RoleAssistant {
			o.Exchanges = append(o.Exchanges, Exchange{asked, o.Whole, i + 1})
		}
	}
	return o
}

// Answered returns how many messages the conversation has up to and including its last reply.
func (o Outline) Answered() int {
	if len(o.Exchanges) == 0 {
		return 0
	}
	return o.Exchanges[len(o.Exchanges)-1].Length
}

// hasher copies text through one small buffer, so that hashing a conversation allocates nothing for its size.
type hasher struct {
	hash   hash.Hash
	buffer [1024]byte
}

func newHasher() *hasher { return &hasher{hash: sha256.New()} }

func (h *hasher) then(before Fingerprint, m llm.Message) Fingerprint {
	h.write(string(before[:]), string(m.Role))
	if m.Role == llm.RoleAssistant {
		h.write(gist(m))
	} else {
		h.writeInput(m.Content)
	}
	return h.sum()
}

func (h *hasher) writeInput(blocks []llm.Block) {
	for i := range blocks {
		b := &blocks[i]
		h.write(string(b.Type), b.Text, b.Data, b.URL, b.ToolCallID, string(meaning(b.Native)))
		h.writeInput(b.Content)
	}
	h.write("")
}

// write puts its length before each text, so that no two lists read the same.
func (h *hasher) write(texts ...string) {
	for _, text := range texts {
		h.hash.Write(binary.AppendUvarint(h.buffer[:0], uint64(len(text))))
		for text != "" {
			n := copy(h.buffer[:], text)
			h.hash.Write(h.buffer[:n])
			text = text[n:]
		}
	}
}

// sum also resets the hasher.
func (h *hasher) sum() Fingerprint {
	defer h.hash.Reset()
	return Fingerprint(h.hash.Sum(h.buffer[:0]))
}

// gistBytes is how much of each end of a reply's text tells it from other replies to the same messages.
const gistBytes = 256

// gist is what every client keeps of a reply: its tool calls, or else its first and last words.
// A call's id would not do alone: some servers give every first call the same one.
func gist(reply llm.Message) string {
	var parts []string
	for _, call := range reply.ToolCalls() {
		parts = append(parts, call.ID, call.Name, canonical(call.Arguments))
	}
	if parts != nil {
		return strings.Join(parts, "\x00")
	}
	text := strings.TrimSpace(reply.Text())
	ends := make([]byte, 0, 2*gistBytes)
	first, last := 0, len(text)-1
	for ; first <= last && len(ends) < gistBytes; first++ {
		if text[first] > ' ' {
			ends = append(ends, text[first])
		}
	}
	for ; first <= last && len(ends) < 2*gistBytes; last-- {
		if text[last] > ' ' {
			ends = append(ends, text[last])
		}
	}
	return string(ends)
}

// maxDecodedArguments is more than a model writes. Decoded JSON can take many times its size.
const maxDecodedArguments = 1 << 20

// canonical writes tool arguments in one way. Numbers become float64, as they do in a JavaScript client.
func canonical(arguments string) string {
	var object map[string]any
	if strings.TrimSpace(arguments) == "" {
		return "{}"
	}
	if len(arguments) > maxDecodedArguments {
		return arguments
	}
	if json.Unmarshal([]byte(arguments), &object) != nil || object == nil {
		object = map[string]any{codec.InvalidArguments: arguments}
	}
	text, _ := json.Marshal(object) // it came from JSON
	return string(text)
}
