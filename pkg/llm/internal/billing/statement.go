package billing

import (
	"slices"
	"strconv"
	"strings"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/money"
)

// The paths below are those of the vendors' responses in late 2026. One that begins with
// "usage" is in Response.Usage, and any other in Response.Native.

// figures are where providers say what they charge, with the exponent that turns each into dollars.
var figures = []struct{ path, exponent string }{
	{"usage.cost", ""},                  // OpenRouter, Vercel
	{"usage.cost.total_cost", ""},       // Perplexity
	{"usage.cost_in_usd_ticks", "e-10"}, // xAI
	{"cost.usd", ""},                    // Venice
}

// sign is a field that shows how an attempt is billed: by having one of the values or, with none listed, by being more than zero or empty.
type sign struct {
	path   string
	values []string
}

var (
	// otherCharges are for things that a price has no rate for.
	otherCharges = []sign{
		{path: "usage.server_tool_use.web_search_requests"},
		{path: "usage.server_tool_use.code_execution_requests"},
		{path: "usage.prompt_tokens_details.audio_tokens"},
		{path: "usage.completion_tokens_details.audio_tokens"},
		{path: "groundingMetadata.webSearchQueries"},
	}
	// surcharges and discounts change the standard price.
	surcharges = []sign{
		{"service_tier", []string{"priority"}},
		{"response.service_tier", []string{"priority"}},
		{"usage.serviceTier", []string{"priority"}},
		{"usage.speed", []string{"fast"}},
		{"usage.inference_geo", []string{"us"}},
	}
	discounts = []sign{
		{"service_tier", []string{"flex"}},
		{"response.service_tier", []string{"flex"}},
		{"usage.serviceTier", []string{"flex"}},
	}
	// billedTools are the items of OpenAI's Responses that are charged for by the use.
	billedTools = []string{"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}
)

// statement is what a provider said of a reply, in its own words.
type statement struct{ usage, rest []byte }

// at returns the JSON at a path, or nil.
func (s statement) at(path string) []byte {
	value := s.rest
	if inUsage, ok := strings.CutPrefix(path, "usage."); ok {
		value, path = s.usage, inUsage
	}
	for name := range strings.SplitSeq(path, ".") {
		value = rawjson.Member(value, name)
	}
	return value
}

func (s statement) amount(path, exponent string) *money.USD {
	text := strings.Trim(string(s.at(path)), `"`)
	if text == "" {
		return nil
	}
	amount, err := money.Parse(text + exponent)
	if err != nil || amount.Compare(money.USD{}) < 0 {
		return nil
	}
	return &amount
}

// cost returns the provider's own figure.
func (s statement) cost() money.Cost {
	for _, figure := range figures {
		amount := s.amount(figure.path, figure.exponent)
		if amount == nil {
			continue
		}
		if string(s.at("usage.is_byok")) != "true" {
			return money.Exactly(*amount)
		}
		// With the user's own key at a router, the figure is only the router's fee.
		if upstream := s.amount("usage.cost_details.upstream_inference_cost", ""); upstream != nil {
			return money.Exactly(amount.Add(*upstream))
		}
		return money.Cost{USD: amount, Partial: true}
	}
	return money.Cost{}
}

// hourWrites counts the tokens that were written to Anthropic's cache for an hour.
func (s statement) hourWrites() int {
	tokens, _ := strconv.Atoi(string(s.at("usage.cache_creation.ephemeral_1h_input_tokens")))
	return max(tokens, 0)
}

func (s statement) hasAny(signs []sign) bool {
	return slices.ContainsFunc(signs, func(sign sign) bool {
		value := s.at(sign.path)
		if sign.values == nil {
			return rawjson.Present(value) && string(value) != "0"
		}
		return slices.Contains(sign.values, rawjson.String(value))
	})
}

// hasAdvisor reports whether some of the tokens were those of Anthropic's advisor, which is another model.
func (s statement) hasAdvisor() bool {
	for pass := range rawjson.Items(s.at("usage.iterations")) {
		if rawjson.StringAt(pass, "type") == "advisor_message" {
			return true
		}
	}
	return false
}

func hasBilledTool(natives []llm.RawJSON) bool {
	return slices.ContainsFunc(natives, func(native llm.RawJSON) bool {
		return slices.Contains(billedTools, rawjson.StringAt([]byte(native), "type"))
	})
}
