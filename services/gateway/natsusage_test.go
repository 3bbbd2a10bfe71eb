package gateway_test

import (
	"testing"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/services/gateway"
	"github.com/llmbus/llmbus/services/recorder"
)

func TestUsageOverNATS(t *testing.T) {
	t.Parallel()
	const usage = "llmbus-api.usage"
	s := start(t, gateway.Config{}, "price: {input: 0, output: 250000},", mock.Say("word"), mock.Say("word"))
	s.request(usage, "", "503")
	s.Run(host.Pipeline{Recorder: recorder.Config{Dir: t.TempDir()}}, "recorder")
	s.request(apiCall, `{"prompt":"hi","labels":{"customer":"acme"}}`, "", `"costUsd":0.25`)
	s.request(apiCall, `{"prompt":"hi"}`, "")
	s.request(usage, "", "", `{"rows":[{"calls":2,`, `"costUsd":0.5,`)
	s.request(usage, `{"by":["customer"],"since":"2001-01-01T00:00:00Z"}`, "", `{"customer":"acme","calls":1,`, `{"customer":null,"calls":1,`)
	s.request(usage, `{"by":["day"],"labels":{"customer":"other"}}`, "", `{"rows":[]}`)
	s.request(usage, `{"by":["calls"]}`, "400", "label:calls")
	s.request(usage, `{"group":"customer"}`, "400", "group")
}
