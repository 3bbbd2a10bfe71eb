package caller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// withRetirementHint adds what to set, and where, to a provider's refusal of a
// retired model. The call is made all the same, since another host may still serve the model.
func (p Plan) withRetirementHint(failure *llm.Failure, now time.Time) *llm.Failure {
	if failure == nil || !providerAnswered(failure.Code) {
		return failure
	}
	model, _ := p.Route.Models.Lookup(p.Request.Model)
	if !model.Retired(now) {
		return failure
	}
	replacement := cmp.Or(model.Replacement, "a current model")
	advice := fmt.Sprintf("name %s in the request", replacement)
	if p.Request.Model == p.Route.Model {
		advice = fmt.Sprintf("set routes.%s.model to %s in the configuration file, or name it in the request", p.Attempt.Route, replacement)
	}
	hinted := *failure
	hinted.Message += fmt.Sprintf(" (%.140q was retired by %s: %s)", p.Request.Model, model.Retires, advice)
	return &hinted
}

func providerAnswered(code llm.Code) bool {
	return code != llm.CodeTransport && code != llm.CodeTimeout && slices.Contains(llm.ProviderCodes(), code)
}
