package dialect

import (
	"bytes"
	"net/http"

	"github.com/goccy/go-json/jsontext"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

// maxItems bounds a request's array items and outermost fields. Three bytes
// of JSON can stand for a message or a block, which takes hundreds once decoded.
const maxItems = 250_000

// CheckItems refuses a body with more than maxItems, or one that is nested too deep. It leaves bad JSON for the decoder to report.
func CheckItems(body []byte) error {
	if rawjson.DeeperThan(body, llm.MaxNesting) {
		return Refusal(http.StatusBadRequest, "%v", llm.ErrTooDeep)
	}
	if bytes.Count(body, []byte(","))+bytes.Count(body, []byte("[")) < maxItems {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for items := 0; items <= maxItems; {
		depth := decoder.StackDepth()
		inside, read := decoder.StackIndex(depth)
		token, err := decoder.ReadToken()
		if err != nil {
			return nil //nolint:nilerr // the end, or bad JSON
		}
		if inside == '[' && token.Kind() != ']' || depth == 1 && read%2 == 1 {
			items++
		}
	}
	return Refusal(http.StatusRequestEntityTooLarge, "the request has more than the limit of %d messages, blocks and other list items", maxItems)
}
