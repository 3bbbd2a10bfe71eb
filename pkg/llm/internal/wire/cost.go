package wire

import (
	"net/http"
	"strings"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/billing"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/money"
)

// meter is what an attempt's cost depends on, besides its reply.
type meter struct {
	adapter *Adapter
	model   string // as it was asked for
	start   time.Time
	// billable says that the provider may have begun to generate.
	billable bool
}

// priced is a model's price at this endpoint. The latest is kept, since a route seldom changes its model.
type priced struct {
	asked, answered string
	price           *models.Price
	own             bool
}

func (a *Adapter) newMeter(model string) meter {
	return meter{adapter: a, model: model, start: time.Now()}
}

// declined reports whether a status says that nothing was generated. After any other server error, something may have been.
func declined(status int) bool {
	return status < http.StatusInternalServerError || status == http.StatusServiceUnavailable || status == fault.StatusOverloaded
}

// cost returns what the attempt cost, given its finish.
func (r *Reply) cost(finish llm.Chunk) money.Cost {
	if !r.meter.billable {
		return money.Free()
	}
	p := r.meter.adapter.price(r.meter.model, r.Response.Model)
	attempt := billing.Attempt{
		Start: r.meter.start, Usage: r.usage, Price: p.price, OwnPrice: p.own,
		Cut: !finish.Reason.Succeeded() && !r.stopped && !r.ended,
	}
	if finish.Response != nil {
		attempt.Response = *finish.Response
	}
	for _, b := range r.blocks {
		if b.kind == llm.BlockNative {
			attempt.Natives = append(attempt.Natives, b.native.JSON)
		}
	}
	return attempt.Cost()
}

func (a *Adapter) price(asked, answered string) *priced {
	p := a.lastPriced.Load()
	if p == nil || p.asked != asked || p.answered != answered {
		p = &priced{asked: strings.Clone(asked), answered: strings.Clone(answered)}
		p.price, p.own = a.endpoint.Models.PriceOf(a.endpoint.Price, asked, answered)
		a.lastPriced.Store(p)
	}
	return p
}
