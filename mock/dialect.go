package mock

import (
	"net/url"
	"strings"
)

// Dialect names a provider's wire format.
type Dialect string

// The dialects, with the end of the path that chooses each. Any prefix will do.
const (
	OpenAIChat      Dialect = "openai-chat"      // /chat/completions
	OpenAIResponses Dialect = "openai-responses" // /responses
	Anthropic       Dialect = "anthropic"        // /messages
	Gemini          Dialect = "gemini"           // /models/MODEL:streamGenerateContent?alt=sse
)

// encoder writes one reply as a dialect's events. The events are spelled out as text,
// so that they can be read against a capture.
type encoder interface {
	open()
	begin(b block)
	delta(b block, piece string)
	end(b block)
	finish()
	fail() // a server error, in place of the finish
}

// dialect is all that differs between providers.
type dialect struct {
	streamType, errorType string
	newline               string
	idHeader              string
	callPrefix            string
	wholeCalls            bool   // a tool call's arguments come in one piece
	damagedName           string // the event that the malformed behaviours damage
	misshapen             string // its data, with a field of the wrong type
	faults                map[Behaviour]fault
	errorBody             func(f fault, requestID string) string
	keepAlive             func(*wire)
	encoder               func(*wire, *reply) encoder
}

var dialects = map[Dialect]dialect{
	OpenAIChat: chatDialect, OpenAIResponses: responsesDialect, Anthropic: anthropicDialect, Gemini: geminiDialect,
}

// damaged returns the data of the bad event of a malformed behaviour.
func (d dialect) damaged(step Step) string {
	if step.is(MalformedJSON) {
		return d.misshapen[:len(d.misshapen)/2]
	}
	return d.misshapen
}

func keepAliveComment(w *wire) { w.comment("keep-alive") }

// endpoint is a kind of request. All but a streamed call are answered with one JSON object.
type endpoint int

const (
	streamEndpoint endpoint = iota
	embedEndpoint
	countEndpoint
)

// routes are told apart by the end of their path.
var routes = []struct {
	suffix   string
	dialect  Dialect
	endpoint endpoint
}{
	{"/chat/completions", OpenAIChat, streamEndpoint},
	{"/embeddings", OpenAIChat, embedEndpoint},
	{"/responses", OpenAIResponses, streamEndpoint},
	{"/responses/input_tokens", OpenAIResponses, countEndpoint},
	{"/messages", Anthropic, streamEndpoint},
	{"/messages/count_tokens", Anthropic, countEndpoint},
	{geminiStreamMethod, Gemini, streamEndpoint},
	{":generateContent", Gemini, streamEndpoint},
	{":batchEmbedContents", Gemini, embedEndpoint},
	{":countTokens", Gemini, countEndpoint},
}

// route finds the dialect and endpoint of a path. Gemini's must name a model.
func route(path string) (d Dialect, e endpoint, geminiModel string) {
	for _, r := range routes {
		rest, ends := strings.CutSuffix(path, r.suffix)
		if _, model, named := strings.Cut(rest, "/models/"); ends && (named || r.dialect != Gemini) {
			return r.dialect, r.endpoint, model
		}
	}
	return "", streamEndpoint, ""
}

const geminiStreamMethod = ":streamGenerateContent"

func streamsAsGemini(u *url.URL) bool {
	return strings.HasSuffix(u.Path, geminiStreamMethod) && u.Query().Get("alt") == "sse"
}
