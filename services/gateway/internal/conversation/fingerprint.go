package conversation

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Fingerprint identifies a conversation, however a client has rewritten the replies in it.
type Fingerprint [sha256.Size]byte

// FingerprintOf returns the fingerprint of the messages that a model was given. The system prompt may change from step to step.
func FingerprintOf(messages []llm.Message) Fingerprint {
	h := sha256.New()
	for _, m := range messages {
		if write(h, string(m.Role)); m.Role == llm.RoleAssistant {
			write(h, gist(m))
		} else {
			writeInput(h, m.Content)
		}
	}
	return Fingerprint(h.Sum(nil))
}

// Key names one reply to the conversation. A tool call's id would not do
// alone: some servers give every first call the same one.
func (f Fingerprint) Key(reply llm.Message) string {
	sum := sha256.Sum256(append(f[:], gist(reply)...))
	return hex.EncodeToString(sum[:16])
}

// LastToolKey returns the Key of the last reply that called tools, or "" if none did.
func LastToolKey(messages []llm.Message) string {
	for i := len(messages) - 1; i >= 0; i-- {
		if len(messages[i].ToolCalls()) > 0 {
			return FingerprintOf(messages[:i]).Key(messages[i])
		}
	}
	return ""
}

// gist is what every client keeps of a reply: its tool calls, or else its words.
func gist(reply llm.Message) string {
	var b strings.Builder
	for _, call := range reply.ToolCalls() {
		write(&b, call.ID, call.Name, canonical(call.Arguments))
	}
	if b.Len() == 0 {
		for word := range strings.FieldsSeq(reply.Text()) {
			b.WriteString(word)
		}
	}
	return b.String()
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

func writeInput(w io.Writer, blocks []llm.Block) {
	for _, b := range blocks {
		write(w, string(b.Type), b.Text, b.Data, b.URL, b.ToolCallID, string(meaning(b.Native)))
		writeInput(w, b.Content)
	}
	write(w, "")
}

// write puts its length before each text, so that no two lists read the same.
func write(w io.Writer, texts ...string) {
	for _, text := range texts {
		fmt.Fprintf(w, "%d:%s", len(text), text)
	}
}
