package gateway

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/codec"
	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// model has the fields of both dialects, whose SDKs skip those that they do not know.
type model struct {
	ID          string    `json:"id"`
	Object      string    `json:"object"`
	Created     int64     `json:"created"`
	OwnedBy     string    `json:"owned_by"`
	Type        string    `json:"type"`
	DisplayName string    `json:"display_name"`
	CreatedAt   time.Time `json:"created_at"`
}

type modelList struct {
	Object  string  `json:"object"`
	Data    []model `json:"data"`
	HasMore bool    `json:"has_more"`
	FirstID *string `json:"first_id"`
	LastID  *string `json:"last_id"`
}

// listModels names each route that a principal may use, and each such route with its own model.
func listModels(routes control.Presence, p Principal) modelList {
	list := modelList{Object: "list", Data: []model{}}
	add := func(id string) {
		list.Data = append(list.Data, model{ID: id, Object: "model", OwnedBy: "llmbus", Type: "model", DisplayName: id, CreatedAt: time.Unix(0, 0).UTC()})
	}
	for _, route := range routes.Routes {
		if !p.mayUse(route.Name) {
			continue
		}
		add(route.Name)
		if route.Model != "" {
			add(route.Name + "/" + route.Model)
		}
	}
	slices.SortFunc(list.Data, func(a, b model) int { return strings.Compare(a.ID, b.ID) })
	if n := len(list.Data); n > 0 {
		list.FirstID, list.LastID = &list.Data[0].ID, &list.Data[n-1].ID
	}
	return list
}

// models serves the list, or one model of it.
func (g *gateway) models(w http.ResponseWriter, r *http.Request) {
	routes, err := g.client.Routes(r.Context())
	if err != nil {
		g.refuse(w, r, err)
		return
	}
	list := listModels(routes, PrincipalOf(r.Context()))
	body, _ := json.Marshal(list) // strings and numbers only
	if id := r.PathValue("id"); id != "" {
		i := slices.IndexFunc(list.Data, func(m model) bool { return m.ID == id })
		if i < 0 {
			g.refuse(w, r, dialect.Refusal(http.StatusNotFound, "no route lists the model %.200q", id))
			return
		}
		body, _ = json.Marshal(list.Data[i])
	}
	g.respond(w).json(http.StatusOK, body)
}

// routes falls back on the last table that it saw, so that a stored call can be rejoined while no caller runs.
func (g *gateway) routes(ctx context.Context) (control.Presence, error) {
	routes, err := g.client.Routes(ctx)
	if err == nil {
		g.lastRoutes.Store(&routes)
	} else if last := g.lastRoutes.Load(); last != nil {
		return *last, nil
	}
	return routes, err
}

// resolve reads a client's model: route/model, a route, or a model on the default route.
func (g *gateway) resolve(routes control.Presence, client llm.Dialect, name string) (route control.RouteInfo, model string) {
	prefix, rest, _ := strings.Cut(name, "/")
	for _, r := range routes.Routes {
		switch r.Name {
		case prefix:
			return r, rest
		case cmp.Or(g.DialectRoutes[client], routes.DefaultRoute):
			route = r
		}
	}
	return route, name
}

// untranslatable says why a route's dialect cannot express a request, unless that of one of its fallbacks may.
func untranslatable(req llm.Request, route control.RouteInfo, routes control.Presence) *llm.Failure {
	failure := codec.Untranslatable(req, route.Dialect)
	if failure == nil || !isProvider(route.Dialect) {
		return nil
	}
	for _, other := range routes.Routes {
		if slices.Contains(route.Fallback, other.Name) && codec.Untranslatable(req, other.Dialect) == nil {
			return nil
		}
	}
	return failure
}

// isProvider is false of a recording, and of a route that is unknown.
func isProvider(d llm.Dialect) bool {
	return d == llm.OpenAIChat || d == llm.OpenAIResponses || d == llm.Anthropic || d == llm.Gemini
}
