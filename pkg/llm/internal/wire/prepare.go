package wire

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// outgoing is an HTTP request that is ready to go, or why there is none.
type outgoing struct {
	url     *url.URL
	header  http.Header
	body    []byte
	whole   wholeReader // nil for a stream
	failure *llm.Failure
}

// Prepare implements llm.Preparer. The same request always gives the same bytes.
func (a *Adapter) Prepare(req llm.Request) llm.Prepared {
	if req.Options.Embed != nil {
		return a.prepareEmbedding(req)
	}
	t := a.newTranslation(req)
	out, err := a.translate(t)
	if err != nil {
		out, t.changes = &outgoing{failure: a.refusal(err)}, nil
	}
	toolNames, allowEmpty := t.toolNames, a.endpoint.AllowEmptyAfterToolResult && endsInToolResult(req.Messages)
	oneCall, model := ForbidsParallelCalls(req.Options), req.Model
	return llm.Prepared{Changes: t.changes, Body: out.body, Failure: out.failure, Stream: func(ctx context.Context) iter.Seq[llm.Chunk] {
		return func(yield func(llm.Chunk) bool) {
			reply := &Reply{
				yield: withRealToolNames(toolNames, yield), dialect: a.dialect.Name, issuer: a.issuer, echo: a.echo,
				awaitsThinkTag: a.endpoint.ThinkTags, allowEmpty: allowEmpty, OneCall: oneCall, meter: a.newMeter(model),
			}
			if failure := a.attempt(ctx, out, reply); failure != nil {
				reply.finishWith(llm.FailedChunk(failure))
			}
		}
	}}
}

func (a *Adapter) newTranslation(req llm.Request) *Translation {
	return &Translation{Request: req, Dialect: a.dialect.Name, Base: a.base, AsSent: req.Options.Native.Dialect == a.dialect.Name}
}

// check returns what keeps a request from being sent, whatever its dialect.
func (a *Adapter) check(req llm.Request) error {
	if a.missingKey != "" {
		return llm.Failf(llm.CodeMissingCredential, "the key variable %s is not set", a.missingKey)
	}
	return req.Validate()
}

// translate takes a request through each step on its way to the provider.
func (a *Adapter) translate(t *Translation) (*outgoing, error) {
	if err := a.check(t.Request); err != nil {
		return nil, err
	}
	t.Messages, _ = llm.StripForeignState(t.Messages, a.issuer)
	if failure := a.fit(t); failure != nil {
		return nil, failure
	}
	if err := t.dropOtherDialects(); err != nil {
		return nil, err
	}
	call, err := a.dialect.Encode(t)
	if err != nil {
		return nil, err
	}
	body, err := json.MarshalWithOption(call.Body, json.DisableHTMLEscape())
	if extra := t.Options.Extra[t.Dialect]; err == nil && rawjson.Present(extra) {
		body, err = withExtra(body, extra, a.dialect)
	}
	if err == nil {
		body = t.withMCPTokens(body, a.mcpTokens)
	}
	if len(body) > llm.MaxRequestBytes {
		err = fmt.Errorf("the request is %d bytes, over the limit of %d MiB", len(body), llm.MaxRequestBytes>>20)
	}
	return &outgoing{url: a.url(call), header: a.headerFor(t), body: body}, err
}

// headerFor adds the request's betas to the route's own.
func (a *Adapter) headerFor(t *Translation) http.Header {
	asked, name := t.Options.Betas[t.Dialect], a.dialect.BetaHeader
	if len(asked) == 0 {
		return a.header
	}
	if name == "" || slices.Contains(a.removed, http.CanonicalHeaderKey(name)) {
		t.Change("options.betas", llm.Dropped, "the route sends no header for them")
		return a.header
	}
	betas := strings.FieldsFunc(a.header.Get(name), func(r rune) bool { return r == ',' || r == ' ' })
	own := len(betas)
	for _, beta := range asked {
		if !slices.Contains(betas[:own], beta) {
			betas = append(betas, beta)
		}
	}
	header := a.header.Clone()
	header.Set(name, strings.Join(betas, ","))
	return header
}
