package llm_test

import (
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/openaichat"
)

type dialect struct {
	name llm.Dialect
	new  func(llm.Endpoint) (llm.Adapter, error)
}

var dialects = []dialect{{llm.OpenAIChat, openaichat.New}}

func (d dialect) checkHistory(t testing.TB, body string) { parse[any](t, []byte(body)) }
