// Package worstcase bounds what a request can use and cost, before it is sent.
// It reads the body that the provider is to get, so that no default, extra field or translation escapes it.
package worstcase

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/models"
	"github.com/llmbus/llmbus/pkg/money"
)

// Bound is the most that a request can use.
type Bound struct {
	// Input and Output are tokens, over all choices and all passes between a vendor's tools.
	Input, Output int
	// Stated says that the request has its own maximum of output.
	Stated bool
	// Unbounded names what makes the request's cost open-ended, if anything does.
	Unbounded string

	prompt     int // the longest of one pass
	text       int // the bytes of the body that are no image or document
	toolUses   int
	cacheMark  llm.CacheMark // the longest
	surcharged string        // the field that changes the standard price
}

// Of returns the bound of a request, given the body that was made of it.
func Of(request llm.Request, body []byte, model models.Model) Bound {
	f := readFields(body)
	content := measure(request)
	window := orDefault(model.Context, unknownContext)
	b := Bound{Stated: f.maxOutput > 0, Unbounded: f.unbounded, toolUses: f.toolUses, surcharged: f.surcharged, text: max(len(body)-content.mediaBytes, 0)}
	// No tokenizer makes more than one token of a byte, and the JSON around a message is longer than a chat template's marks.
	b.prompt = min(b.text+content.images*imageTokens+f.hiddenTokens, window)
	if content.unmeasured || f.storedInput {
		b.prompt = window
	}
	if request.Options.Embed != nil { // the window is for each of its texts
		return Bound{Input: len(body), Stated: true, prompt: b.prompt, text: b.text}
	}
	output := orDefault(model.MaxOutput, min(window, unknownOutput))
	if b.Stated {
		output = f.maxOutput
	}
	b.Input, b.Output = b.prompt, output*f.choices
	for range b.toolUses { // the model reads everything again after each use
		b.prompt = min(b.prompt+toolResultTokens, window)
		b.Input += min(b.prompt+output, window)
	}
	if bytes.Contains(body, []byte(`"cache_control"`)) {
		b.cacheMark = llm.Cache5m
		if bytes.Contains(body, []byte(`"1h"`)) {
			b.cacheMark = llm.Cache1h
		}
	}
	return b
}

func orDefault(known models.Tokens, otherwise int) int {
	if known > 0 {
		return int(known)
	}
	return otherwise
}

// Tokens returns what to count against a limit of tokens a minute until the usage is known. That is the bound,
// unless it would take more than a quarter of the limit: then it is no less than a provider's own estimate.
func (b Bound) Tokens(limit int) int {
	const bytesPerToken, usualOutput = 4, 4096
	output := b.Output
	if !b.Stated {
		output = min(output, usualOutput, limit/4)
	}
	return min(b.Input+output, max(limit/4, b.text/bytesPerToken+1+output), limit)
}

// Cost is the most that a request can cost, and what that is made of.
type Cost struct {
	USD money.USD
	// InputRate and OutputRate are the most for one token.
	InputRate, OutputRate money.USD
	Fees                  money.USD // for the uses of a vendor's tools
}

// Cost prices the bound. own says that the price is the user's, and so holds for any service tier.
// The error says why there is no worst case, and what would give it one.
func (b Bound) Cost(price *models.Price, own bool, now time.Time) (Cost, error) {
	switch {
	case price == nil || price.Input == nil || price.Output == nil:
		return Cost{}, errors.New("the model has no price: give its route a price")
	case b.surcharged != "" && !own:
		return Cost{}, fmt.Errorf("%s changes the model's price: give its route a price", b.surcharged)
	case b.Unbounded != "":
		return Cost{}, fmt.Errorf("%s has no upper bound on its cost: leave it out, or cap a tool with max_uses or max_tool_calls", b.Unbounded)
	}
	var input, output models.Rate
	for _, rates := range []models.Rates{price.Rates, price.At(0, now), price.At(b.prompt, now)} {
		// Some providers write to their cache unasked.
		input, output = max(input, highest(rates.Input, rates.CacheRead, rates.CacheWrite)), max(output, highest(rates.Output))
		if b.cacheMark == llm.Cache1h {
			input = max(input, highest(rates.CacheWriteHour))
		}
		if b.cacheMark != "" && rates.CacheWrite == nil || b.cacheMark == llm.Cache1h && rates.CacheWriteHour == nil {
			input = max(input, unknownCacheFactor*highest(rates.Input))
		}
	}
	c := Cost{InputRate: input.Of(1), OutputRate: output.Of(1), Fees: toolFee.Times(b.toolUses)}
	c.USD = input.Of(b.Input).Add(output.Of(b.Output)).Add(c.Fees)
	return c, nil
}

func highest(rates ...*models.Rate) (most models.Rate) {
	for _, rate := range rates {
		if rate != nil {
			most = max(most, *rate)
		}
	}
	return most
}
