package codec

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Placeholder stands where a client needs a signature and there is no state to give it.
const Placeholder = "llmbus"

// Wrap returns private state as a token that names its issuer, for a client to carry in the place of a signature.
func Wrap(issuer string, state []byte) string {
	return Placeholder + "." + issuer + "." + base64.RawURLEncoding.EncodeToString(state)
}

// Unwrap reports whether a token is llmbus's own. The placeholder, and a token that is damaged, have no issuer and no state.
func Unwrap(token string) (issuer string, state []byte, ours bool) {
	rest, ours := strings.CutPrefix(token, Placeholder+".")
	if !ours {
		return "", nil, token == Placeholder
	}
	issuer, encoded, _ := strings.Cut(rest, ".")
	state, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || rawjson.DeeperThan(state, llm.MaxNesting) || !json.Valid(state) {
		return "", nil, true
	}
	return issuer, rawjson.Compact(state), true
}

// Untagged is the issuer of state that a client sent as it is. Only the route that the client named may have it.
// A Codec, which knows no routes, gives the name "".
func Untagged(d llm.Dialect, route string) string { return string(d) + "@" + route }

// IsUntagged reports whether an issuer stands for a client.
func IsUntagged(issuer string) bool { return strings.Contains(issuer, "@") }

// IssuedIn reports whether an adapter of the dialect is the issuer.
func IssuedIn(issuer string, d llm.Dialect) bool { return strings.HasPrefix(issuer, string(d)+":") }

// Reissue returns messages in which the state of one issuer belongs to another. It leaves its argument alone.
func Reissue(messages []llm.Message, from, to string) []llm.Message {
	copied := false
	for i, m := range messages {
		if m.Source.ReplayState == nil || m.Source.ReplayState.Issuer != from {
			continue
		}
		if !copied {
			messages, copied = slices.Clone(messages), true
		}
		state := *m.Source.ReplayState
		state.Issuer = to
		messages[i].Source.ReplayState = &state
	}
	return messages
}

// HoldsEncrypted reports whether a block of a reply may hold its issuer's encrypted text, and yet has no signature to wrap.
func HoldsEncrypted(b llm.Block) bool {
	return b.Native.Dialect == llm.Anthropic && (b.Type == llm.BlockNative || rawjson.Present(rawjson.Member(b.Native.In(llm.Anthropic), "citations")))
}
