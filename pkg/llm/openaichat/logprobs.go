package openaichat

import (
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

const logprobsMember = "logprobs"

// logprobs leaves out the log probabilities of tokens that spell a secret across events, since each gives its token's text and bytes.
// It holds them back for as long as the text itself is.
type logprobs struct {
	reply  *wire.Reply
	joiner wire.Joiner
	held   [][]byte
	secret bool // some of what is held spells one
}

// next takes one event's log probabilities, and returns those that can be passed on, or nil.
func (l *logprobs) next(value []byte) []byte {
	l.held = append(l.held, value)
	for _, entries := range rawjson.Members(value) {
		for entry := range rawjson.Items(entries) {
			shown := l.joiner.Next(wire.Text(rawjson.StringAt(entry, "token")))
			l.secret = l.secret || strings.Contains(shown, fault.Redacted)
		}
	}
	if l.joiner.Holding() {
		l.reply.Spend(len(value))
		return nil
	}
	return l.rest()
}

// rest returns what is held, or nil.
func (l *logprobs) rest() []byte {
	held, secret := l.held, l.secret
	l.held, l.secret = nil, false
	if held == nil || secret {
		return nil
	}
	return rawjson.Fold(held)
}
