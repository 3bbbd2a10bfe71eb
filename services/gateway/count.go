package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/llmbus/llmbus/internal/control"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway/internal/dialect"
)

// headerCount says whether a count is the provider's or an estimate.
const headerCount = "X-Llmbus-Count"

// countTokens serves POST /v1/messages/count_tokens.
func (g *gateway) countTokens(w http.ResponseWriter, r *http.Request) {
	d, out := dialect.Anthropic{}, g.respond(w)
	body, source, err := g.count(w, r, d)
	if err != nil {
		out.fail(d, err)
		return
	}
	w.Header().Set(headerCount, source)
	out.json(http.StatusOK, body)
}

func (g *gateway) count(w http.ResponseWriter, r *http.Request, d dialect.Dialect) (body []byte, source string, err error) {
	reserved := memory.Reservation{Limiter: g.requests}
	defer reserved.Release()
	in, err := g.readRequest(w, r, d, &reserved)
	if err != nil {
		return nil, "", err
	}
	if in.route == "" {
		return nil, "", llm.Failf(llm.CodeNoRoute, "the model %.200q names no route, and there is no defaultRoute", in.Model)
	}
	count, err := control.CountTokens(r.Context(), g.j, in.route, in.Request.Request)
	switch native := count.Native.In(d.Name()); {
	case callWouldFail(err):
		return nil, "", err
	case err != nil:
		g.logger.Debug("a token count is an estimate", "route", in.route, "error", err)
		count.InputTokens, source = estimateTokens(in.Request.Request), "estimate"
	case native != nil:
		return native, "provider", nil
	default:
		source = "provider"
	}
	return fmt.Appendf(nil, `{"input_tokens":%d}`, count.InputTokens), source, nil
}

// callWouldFail tells a fault of the request or the key from a provider that cannot count, or not just now.
func callWouldFail(err error) bool {
	f, ok := errors.AsType[*llm.Failure](err)
	return ok && (f.Code == llm.CodeAuth || f.Code == llm.CodeMissingCredential || f.Code == llm.CodeReplayMismatch ||
		f.Code == llm.CodeInvalidRequest && f.Status == http.StatusBadRequest)
}

// What estimateTokens assumes. Tokenizers differ, so these lean high: a client that acts on a count is guarding a limit.
const (
	asciiPerToken         = 3.5
	tokensPerItem         = 4 // the framing of a message, block or tool
	tokensPerImage        = 1600
	documentBytesPerToken = 32 // of its base64
)

func estimateTokens(r llm.Request) int {
	tokens := estimateBlocks(r.Instructions())
	for _, m := range r.Messages {
		tokens += tokensPerItem + estimateBlocks(m.Content)
	}
	for _, tool := range r.Tools {
		tokens += tokensPerItem + estimateText(tool.Name, tool.Description, string(tool.Parameters), string(tool.Native.JSON))
	}
	if format := r.Options.Format; format != nil {
		tokens += estimateText(string(format.Schema))
	}
	return tokens
}

func estimateBlocks(blocks []llm.Block) (tokens int) {
	for _, b := range blocks {
		tokens += tokensPerItem + estimateText(b.Text, b.Name, b.Arguments) + estimateBlocks(b.Content)
		switch {
		case b.Type == llm.BlockImage:
			tokens += tokensPerImage
		case b.Type == llm.BlockDocument && b.Text == "":
			tokens += max(tokensPerImage, len(b.Data)/documentBytesPerToken)
		case b.Type == llm.BlockNative:
			tokens += estimateText(string(b.Native.JSON))
		}
	}
	return tokens
}

// estimateText counts a token for each character that is not ASCII.
func estimateText(texts ...string) int {
	var ascii, other int
	for _, text := range texts {
		for _, r := range text {
			if r < utf8.RuneSelf {
				ascii++
			} else {
				other++
			}
		}
	}
	return int(float64(ascii)/asciiPerToken) + other
}
