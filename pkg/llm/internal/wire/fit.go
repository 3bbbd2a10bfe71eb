package wire

import (
	"cmp"
	"strings"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/adapt"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

// served is what the table says of a model at this endpoint. The latest is kept, since a route seldom changes its model.
type served struct {
	model    string
	asSent   bool
	facts    models.Model
	atVendor bool
}

// fit adapts the request to the model, and tells the encoder what is known of that.
func (a *Adapter) fit(t *Translation) *llm.Failure {
	router := HostedBy(a.base, "openrouter.ai")
	s := a.lastServed.Load()
	if s == nil || s.model != t.Model || s.asSent != t.AsSent {
		s = &served{model: strings.Clone(t.Model), asSent: t.AsSent}
		s.facts, s.atVendor = a.endpoint.Models.Served(t.Model, models.Server{Dialect: string(t.Dialect), Router: router, AsSent: t.AsSent})
		a.lastServed.Store(s)
	}
	fitted, failure := adapt.Fit(t.Request, adapt.Target{Dialect: t.Dialect, Facts: s.facts, AtVendor: s.atVendor, Router: router, AsSent: t.AsSent, Change: t.Change})
	t.Request, t.toolNames, t.Facts = fitted.Request, fitted.ToolNames, s.facts
	return failure
}

// withRealToolNames undoes, in a reply, the renaming of tools.
func withRealToolNames(names map[string]string, yield func(llm.Chunk) bool) func(llm.Chunk) bool {
	if names == nil {
		return yield
	}
	return func(c llm.Chunk) bool {
		c.Name = cmp.Or(names[c.Name], c.Name)
		if c.Block != nil {
			c.Block.Name = cmp.Or(names[c.Block.Name], c.Block.Name)
		}
		return yield(c)
	}
}

// endsInToolResult reports whether the last thing that the model is asked to answer is a tool's result.
func endsInToolResult(messages []llm.Message) bool {
	for i := len(messages) - 1; i >= 0; i-- {
		if m := messages[i]; m.Role != llm.RoleSystem {
			return len(m.Content) > 0 && m.Content[0].Type == llm.BlockToolResult
		}
	}
	return false
}
