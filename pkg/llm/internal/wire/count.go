package wire

import (
	"context"
	"errors"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Counter is how a dialect asks for the size of a request.
type Counter struct {
	// Encode turns the body that a call would send into the request that counts it.
	Encode func(t *Translation, body rawjson.Object) (Call, error)
	// Field is the member of the response that holds the count.
	Field string
}

// CountTokens implements llm.TokenCounter.
func (a *Adapter) CountTokens(ctx context.Context, req llm.Request) (count llm.TokenCount, failure *llm.Failure) {
	counter := a.dialect.Counter
	if counter == nil {
		return count, llm.Unsupported("count_tokens", "the %s dialect cannot count tokens", a.dialect.Name)
	}
	t := a.newTranslation(req)
	out, err := a.translate(t)
	var call Call
	if err == nil {
		call, err = counter.Encode(t, rawjson.Parse(out.body))
	}
	if err != nil {
		return count, a.refusal(err)
	}
	reply := &Reply{dialect: a.dialect.Name}
	read := func(body []byte) error {
		var tokens *Count
		if json.Unmarshal(rawjson.Member(body, counter.Field), &tokens) != nil || tokens == nil {
			return errors.New("it has no " + counter.Field)
		}
		count = llm.TokenCount{InputTokens: tokens.Int(), Native: reply.native(body)}
		return nil
	}
	failure = a.attempt(ctx, &outgoing{url: a.url(call), header: acceptingJSON(out.header), body: rawjson.Marshal(call.Body), whole: read}, reply)
	return count, failure
}
