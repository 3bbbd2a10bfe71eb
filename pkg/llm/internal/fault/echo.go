package fault

import (
	"bytes"
	"strings"
)

// shortestHeld is the shortest start of a secret that is held back. Many words end as a key begins ("s", "sk"),
// and they must not wait for the next delta. So a key that is split there shows its first letters.
const shortestHeld = 4

// Echo masks the secrets that a provider repeats inside a reply.
type Echo struct{ spellings [][]byte }

// NewEcho leaves out placeholders such as "ollama" and "not-needed", which a model may well write.
func NewEcho(secrets []string) *Echo {
	var kept []string
	for _, s := range secrets {
		if len(s) >= 12 || len(s) >= 8 && strings.ContainsAny(s, "0123456789") {
			kept = append(kept, s)
		}
	}
	e := &Echo{}
	for _, s := range spellingsOf(kept) {
		e.spellings = append(e.spellings, []byte(s))
	}
	return e
}

// Whole masks the secrets that stand whole in the text. It leaves its argument alone.
func (e *Echo) Whole(text []byte) []byte {
	for _, secret := range e.spellings {
		if bytes.Contains(text, secret) {
			text = bytes.ReplaceAll(text, secret, []byte(Redacted))
		}
	}
	return text
}

// EchoStream masks one text that comes in pieces.
type EchoStream struct {
	*Echo
	pending []byte // the end of the text so far, which may be the start of a secret
	shown   int    // how much of pending has been returned already
}

// Next returns what can be shown of the text once the piece is added.
func (s *EchoStream) Next(piece string) string {
	if len(s.spellings) == 0 {
		return piece
	}
	text, shown := append(s.pending, piece...), s.shown
	var out []byte
	for at, length := s.first(text); length > 0; at, length = s.first(text) {
		out = append(append(out, text[min(shown, at):at]...), Redacted...)
		text, shown = text[at+length:], 0
	}
	start := len(text) - s.longestStart(text)
	end := len(text)
	if end-start >= shortestHeld {
		end = max(start, shown)
	}
	if out != nil || string(text[shown:end]) != piece {
		piece = string(append(out, text[shown:end]...))
	}
	s.pending, s.shown = append(text[:0], text[start:]...), end-start
	return piece
}

// Holding reports whether some of the text is held back.
func (s *EchoStream) Holding() bool { return len(s.pending) > s.shown }

// Rest returns what was held back of a text that has ended.
func (s *EchoStream) Rest() string {
	rest := string(s.pending[s.shown:])
	s.pending, s.shown = nil, 0
	return rest
}

// first finds the earliest secret in the text. Its length is 0 if there is none.
func (e *Echo) first(text []byte) (at, length int) {
	for _, secret := range e.spellings {
		if i := bytes.Index(text, secret); i >= 0 && (length == 0 || i < at) {
			at, length = i, len(secret)
		}
	}
	return at, length
}

// longestStart returns how many bytes at the end of the text begin a secret.
func (e *Echo) longestStart(text []byte) (longest int) {
	for _, secret := range e.spellings {
		for n := min(len(text), len(secret)-1); n > longest; n-- {
			if end := text[len(text)-n:]; end[0] == secret[0] && bytes.HasPrefix(secret, end) {
				longest = n
			}
		}
	}
	return longest
}
