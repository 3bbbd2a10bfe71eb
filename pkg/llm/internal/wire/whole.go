package wire

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/fault"
)

// maxWholeBytes leaves room for vectors as decimal numbers, which are stored in a quarter of that.
const maxWholeBytes = 3 * llm.MaxReplyBytes

// wholeReader takes a response that is one JSON object and no stream.
type wholeReader func(object []byte) error

func acceptingJSON(h http.Header) http.Header {
	h = h.Clone()
	h.Set("Accept", "application/json")
	return h
}

func (x *exchange) readWhole(read wholeReader) *llm.Failure {
	body, err := io.ReadAll(io.LimitReader(x.body, maxWholeBytes+1))
	if err != nil {
		return x.broken(err)
	}
	fits := len(body) <= maxWholeBytes
	body = bytes.TrimSpace(body)
	excerpt := body[:min(len(body), maxErrorBytes)]
	switch {
	case fits && (len(body) == 0 || body[0] == '{' && body[len(body)-1] != '}'):
		return llm.Failf(llm.CodeTransport, "the reply ended in the middle of its JSON")
	case !fits || body[0] != '{' || rawjson.DeeperThan(body, llm.MaxNesting) || !json.Valid(body):
		return llm.Failf(llm.CodeMalformed, "the provider sent no JSON object of up to %d MiB (Content-Type %q): %s",
			maxWholeBytes>>20, x.header.Get("Content-Type"), excerpt)
	}
	err = read(x.echo.Whole(body))
	switch failure, worded := errors.AsType[*llm.Failure](err); {
	case err == nil:
		return nil
	case fault.IsReport(excerpt):
		return fault.FromResponse(0, x.header, excerpt, time.Now())
	case worded:
		return failure
	default:
		return llm.Failf(llm.CodeMalformed, "cannot read the provider's reply (%v): %s", err, excerpt)
	}
}

// refusal words the error of a request that cannot be sent.
func (a *Adapter) refusal(err error) *llm.Failure {
	failure, ok := errors.AsType[*llm.Failure](err)
	if !ok {
		failure = llm.Failf(llm.CodeInvalidRequest, "%v", err)
	}
	return a.mask.Apply(*failure)
}
