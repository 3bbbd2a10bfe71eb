package models

import (
	"slices"
	"strings"
)

// Server is how a request reaches a model.
type Server struct {
	Dialect string
	// Router says that the server fits requests to many vendors' models by itself, as OpenRouter does.
	Router bool
	// AsSent says that a client wrote the request for this server.
	AsSent bool
}

// Served is Lookup for the facts that a request must be fitted to, and reports whether the model's own vendor serves it.
//
// The built-in facts are about the vendors' servers. Other hosts accept more, so there a client's own request
// is held to none of them, and a translated one only to those that cost little. A user's rows always hold.
func (t Table) Served(name string, s Server) (model Model, atVendor bool) {
	// A router passes Anthropic's dialect on much as it is.
	routed := s.Router || strings.Contains(strings.TrimPrefix(name, "models/"), "/")
	routed = routed && (s.AsSent || s.Dialect != "anthropic")
	isVendor := func(m Model) bool { return !routed && slices.Contains(m.Dialects, s.Dialect) }
	model, _ = t.lookup(name, func(m Model) Model {
		switch {
		case m.Dialects == nil, isVendor(m):
			return m
		case s.AsSent:
			return Model{Dialects: m.Dialects}
		default:
			return m.onAnyHost()
		}
	})
	return model, isVendor(model)
}

func (m Model) onAnyHost() Model {
	return Model{
		Dialects: m.Dialects, MaxOutput: m.MaxOutput, ThinksByDefault: m.ThinksByDefault,
		Sampling: m.Sampling, MaxTemperature: m.MaxTemperature, TemperatureWithTopP: m.TemperatureWithTopP,
		ForcedTool: m.ForcedTool, Prefill: m.Prefill, RefusedKeywords: m.RefusedKeywords,
		UserAfterTool: m.UserAfterTool, ShortCallIDs: m.ShortCallIDs,
	}
}
