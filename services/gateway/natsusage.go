package gateway

import (
	"bytes"
	"net/http"

	"github.com/nats-io/nats.go/micro"

	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// usage answers with every row in one message. An empty request asks for the sum of everything.
func (a *natsAPI) usage(msg micro.Request) ([]byte, error) {
	var req struct {
		bus.SessionFilter
		By []string `json:"by"`
	}
	if len(bytes.TrimSpace(msg.Data())) > 0 {
		if err := decodeStrictly(msg.Data(), &req); err != nil {
			return nil, err
		}
	}
	rows, err := a.client.Usage(a.life, bus.UsageQuery{Filter: req.SessionFilter, By: req.By})
	if err != nil {
		return nil, err
	}
	body := plainJSON(struct {
		Rows []bus.UsageRow `json:"rows"`
	}{rows})
	if len(body) > a.j.Conn().MessageLimit() {
		return nil, dialect.Refusal(http.StatusRequestEntityTooLarge,
			"%d rows do not fit in one message: ask for fewer keys or a shorter period, or use `llmbus usage`", len(rows))
	}
	return body, nil
}
