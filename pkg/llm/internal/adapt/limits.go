package adapt

import (
	"regexp"

	"github.com/llmbus/llmbus/pkg/llm"
)

// limits is what a dialect's vendor accepts of any model. A zero value is no limit.
type limits struct {
	// manyServers says that most who speak the dialect are not its vendor, and have other limits.
	manyServers bool

	toolName      *regexp.Regexp
	cacheMarks    int
	imageTypes    []string
	documentTypes []string // besides plain text
	noBlankStop   bool
	// trimmedPrefill says that a last message from the assistant may not end in white space.
	trimmedPrefill bool

	temperature float64
	// thinkingTopP is the lowest top_p that a model still takes while thinking rules out other sampling.
	thinkingTopP float64
	// samplingExtras are the dialect's own sampling fields, which a model refuses along with the temperature.
	samplingExtras []string
	minOutput      int
	lowersOutput   bool // a limit above the model's is not refused
	// effortExtra is where a client can give an effort without asking to think.
	effortExtra []string

	// strictOnRequest says that a schema for the reply is enforced, and so checked, only if it is marked strict.
	strictOnRequest bool
	// fullyRequired says that an enforced schema must close its objects and require all their properties.
	fullyRequired bool
	closedObjects bool // an enforced schema must close its objects
	// refusedAtRoot may not stand at the top of any tool's schema.
	refusedAtRoot []string
	// simpleKeywords are among a model's refused keywords, but pass with simple values.
	simpleKeywords []string
}

var (
	openAIToolName = regexp.MustCompile(`^[\w-]{1,64}$`)
	combinators    = []string{"oneOf", "anyOf", "allOf"}
)

// dialectLimits is as of January 2027, from the vendors' API references and their SDKs' comments.
var dialectLimits = map[llm.Dialect]limits{
	llm.OpenAIChat: {
		manyServers: true, toolName: openAIToolName, temperature: 2,
		samplingExtras:  []string{"frequency_penalty", "presence_penalty", "logit_bias"},
		strictOnRequest: true, fullyRequired: true, refusedAtRoot: combinators,
	},
	llm.OpenAIResponses: {
		manyServers: true, toolName: openAIToolName, temperature: 2, minOutput: 16, lowersOutput: true,
		strictOnRequest: true, fullyRequired: true, refusedAtRoot: combinators,
	},
	llm.Anthropic: {
		toolName: regexp.MustCompile(`^[\w-]{1,128}$`), cacheMarks: 4, noBlankStop: true, trimmedPrefill: true,
		imageTypes: []string{"image/jpeg", "image/png", "image/gif", "image/webp"}, documentTypes: []string{"application/pdf"},
		temperature: 1, thinkingTopP: 0.95, samplingExtras: []string{"top_k"}, effortExtra: []string{"output_config", "effort"},
		closedObjects: true, refusedAtRoot: combinators, simpleKeywords: []string{"pattern", "minItems", "minLength", "maxLength"},
	},
	llm.Gemini: {toolName: regexp.MustCompile(`^[a-zA-Z_][\w.:-]{0,127}$`), temperature: 2},
}
