package redact

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

func (p *pass) digest(digest string) string {
	if p.removes(Digests) {
		return ""
	}
	return digest
}

// block removes what a block holds in base64. A vector keeps its length, which a program may check.
func (p *pass) block(b llm.Block) llm.Block {
	switch {
	case b.Type == llm.BlockEmbedding:
		if p.removes(Embeddings) {
			b.Data = llm.Embedding(make([]float32, len(b.Vector()))).Data
		}
	case b.Data != "" || isDataURL(b.URL):
		if p.removes(Media) {
			return llm.Block{Type: llm.BlockText, Text: "[" + string(b.Type) + " " + placeholder + "]", Cache: b.Cache}
		}
	}
	return b
}

// plainInState names the members of a provider's state that a client needs to rebuild a reply's items, and that rules can read.
var plainInState = []string{"type", "role", "id", "call_id", "status", "phase", "name", "namespace", "format", "text"}

// state removes every other string from a provider's state. Its shape stays, so that a replayed reply has the
// items that the real one had. Its issuer becomes one that no route has, so that no provider is sent the remains.
func (p *pass) state(s llm.ReplayState) llm.ReplayState {
	if !p.removes(State) {
		return s
	}
	strip := func(raw json.RawMessage) json.RawMessage {
		return mapJSON(raw, []string{""}, func(path []string, value []byte) []byte {
			name := path[len(path)-1]
			if isLogprobs(name, value) {
				return emptied(value)
			}
			if rawjson.String(value) != "" && !slices.Contains(plainInState, name) {
				return rawjson.Quote(placeholder)
			}
			return nil
		})
	}
	dialect := s.Issuer[:max(strings.IndexAny(s.Issuer, ":@"), 0)]
	stripped := llm.ReplayState{Issuer: dialect + ":" + placeholder, Response: strip(s.Response)}
	for _, block := range s.Blocks {
		stripped.Blocks = append(stripped.Blocks, strip(block))
	}
	return stripped
}

// IsRemoved reports whether a provider's state is only the shape that redaction leaves.
func IsRemoved(s *llm.ReplayState) bool { return strings.HasSuffix(s.Issuer, ":"+placeholder) }

// withoutOpaque removes from native JSON the values that no rule can read.
func (p *pass) withoutOpaque(native []byte) []byte {
	return mapJSON(native, []string{""}, func(path []string, value []byte) []byte {
		switch name := path[len(path)-1]; {
		case name == "input" && len(path) == 2: // a server tool's arguments, which the model wrote and deltas repeat
			return value
		case isLogprobs(name, value) && p.removes(Logprobs):
			return emptied(value)
		case p.removesString(name, rawjson.String(value)):
			return rawjson.Quote("")
		default:
			return nil
		}
	})
}

func isLogprobs(name string, value []byte) bool {
	return (rawjson.Is(value, '[') || rawjson.Is(value, '{')) && rawjson.Present(value) &&
		(strings.Contains(strings.ToLower(name), "logprob") || strings.HasSuffix(name, "token_ids"))
}

func emptied(container []byte) []byte { return []byte{container[0], container[len(container)-1]} }

var (
	opaqueName = regexp.MustCompile(`(?i)encrypted|signature|opaque`)
	mediaName  = regexp.MustCompile(`(?i)(^|_)data$|b64|base64`)
	base64Text = regexp.MustCompile(`^[\w+/-]+={0,2}$`)
)

// A value of base64's alphabet counts as encoded from these lengths: under a name such as data, and under any.
// The second is longer than the ids that providers give.
const (
	minNamedBase64 = 16
	minBase64      = 80
)

// removesString decides on the string of a native member, by its name and its looks.
func (p *pass) removesString(name, text string) bool {
	switch {
	case text == "" || strings.Contains(text, " "):
		return false
	case opaqueName.MatchString(name):
		return p.removes(Opaque)
	case isDataURL(text), len(text) >= minNamedBase64 && mediaName.MatchString(name) && base64Text.MatchString(text):
		return p.removes(Media)
	default:
		mixedCase := text != strings.ToLower(text) && text != strings.ToUpper(text)
		return len(text) >= minBase64 && mixedCase && base64Text.MatchString(text) && p.removes(Opaque)
	}
}
