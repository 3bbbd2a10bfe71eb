package control

import (
	"context"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/pkg/llm/models"
)

type priceRequest struct {
	Route string `json:"route"`
	Model string `json:"model"`
}

// Price asks the callers what a model costs on a route, since only they have the configuration.
// It returns nil if they do not know, or none answers.
func Price(ctx context.Context, j *journal.Journal, route, model string) (price *models.Price) {
	body, _ := json.Marshal(priceRequest{route, model}) // strings only
	reply, err := j.Conn().Ask(ctx, answerTimeout, j.Names().Control("price"), body)
	if err != nil || json.Unmarshal(reply, &price) != nil {
		return nil
	}
	return price
}

// ServePrices answers Price until stop is called. For a route that it lacks, it leaves the answer to another caller.
func ServePrices(j *journal.Journal, price func(route, model string) (p *models.Price, hasRoute bool)) (stop func(), err error) {
	sub, err := j.Conn().Subscribe(j.Names().Control("price"), func(msg *nats.Msg) {
		var r priceRequest
		if json.Unmarshal(msg.Data, &r) != nil {
			return
		}
		if p, hasRoute := price(r.Route, r.Model); hasRoute {
			body, _ := json.Marshal(p) // numbers only
			_ = msg.Respond(body)      // the asker gives up by itself
		}
	})
	return func() { _ = sub.Unsubscribe() }, err
}
