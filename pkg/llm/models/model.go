// Package models is llmbus's dated table of what each model accepts, its limits,
// its price and its retirement. The facts are in models.yaml, each with its source.
package models

import (
	"slices"
	"time"
)

// Model is what is known of one model. The zero value of a field means that it is
// unknown, and a request should then go as it was asked. A list that is empty but
// not nil is known to be empty. Lists and prices are shared: do not change them.
type Model struct {
	// Like names a built-in model whose facts this one starts from, as for a deployment with a name of its own.
	Like string `yaml:"like"`
	// Dialects are those in which the model's vendor serves it. With none, the facts hold on any server.
	Dialects []string `yaml:"dialects"`

	Context   Tokens `yaml:"context"`
	MaxOutput Tokens `yaml:"maxOutput"`
	// DefaultOutput is for a dialect that requires a maximum, when the request has none. A thinking budget is added to it.
	DefaultOutput Tokens `yaml:"defaultOutput"`
	Price         *Price `yaml:"price"`

	Retires     string `yaml:"retires"` // the first day without it, as 2026-12-11
	Replacement string `yaml:"replacement"`

	Sampling            Support `yaml:"sampling"` // temperature, top_p and top_k
	MaxTemperature      float64 `yaml:"maxTemperature"`
	TemperatureWithTopP Support `yaml:"temperatureWithTopP"`
	Stop                Support `yaml:"stop"` // stop sequences
	MaxStops            Tokens  `yaml:"maxStops"`

	Thinking        []Mode  `yaml:"thinking"` // empty if the model does not think
	ThinksByDefault Support `yaml:"thinksByDefault"`
	// Efforts are the levels that it takes, lowest first. The effort "none" is ThinkingOff.
	Efforts                  []string `yaml:"efforts"`
	MaxEffortWithoutThinking string   `yaml:"maxEffortWithoutThinking"`
	MaxChatEffort            string   `yaml:"maxChatEffort"` // in the openai-chat dialect
	MinBudget                Tokens   `yaml:"minBudget"`
	MaxBudget                Tokens   `yaml:"maxBudget"`
	// BoundThinking is whether earlier thinking is refused once the system prompt, the tools or a message before it has changed.
	BoundThinking Support `yaml:"boundThinking"`

	ForcedTool    Support `yaml:"forcedTool"`
	ChatTools     Support `yaml:"chatTools"`     // tools in the openai-chat dialect
	Prefill       Support `yaml:"prefill"`       // a last message from the assistant
	LateSystem    Support `yaml:"lateSystem"`    // a system message after the first message
	UserAfterTool Support `yaml:"userAfterTool"` // a user's message straight after a tool result
	Images        Support `yaml:"images"`
	Documents     Support `yaml:"documents"`

	Schema          Support `yaml:"schema"` // a JSON Schema for the reply
	SchemaWithTools Support `yaml:"schemaWithTools"`
	// RefusedKeywords may not appear in a schema that the provider enforces: the reply's, or a strict tool's.
	RefusedKeywords []string `yaml:"refusedKeywords"`

	DeveloperRole    Support `yaml:"developerRole"`    // OpenAI's name for the system role
	CompletionTokens Support `yaml:"completionTokens"` // wants max_completion_tokens for max_tokens
	NeedsSignature   Support `yaml:"needsSignature"`   // refuses an earlier tool call with no thought signature
	NeedsReasoning   Support `yaml:"needsReasoning"`   // refuses an earlier reply with no reasoning_content
	ThinkingSwitch   Support `yaml:"thinkingSwitch"`   // in openai-chat, turns thinking on and off in a field of its own
	ShortCallIDs     Support `yaml:"shortCallIDs"`     // takes only call ids of nine letters and digits
}

// Retired reports whether the model's last day has passed.
func (m Model) Retired(now time.Time) bool {
	return m.Retires != "" && now.UTC().Format(time.DateOnly) >= m.Retires
}

// Thinks reports whether the model is known to take a way of asking it to think.
func (m Model) Thinks(mode Mode) bool { return slices.Contains(m.Thinking, mode) }

// Support says whether something holds for a model. The empty value is unknown.
type Support string

// The known values of Support.
const (
	Yes             Support = "yes"
	No              Support = "no"
	WithoutThinking Support = "withoutThinking" // only while thinking is off
)

// Refused reports whether the model is known to refuse the feature, in a request that thinks or does not.
func (s Support) Refused(thinking bool) bool {
	return s == No || s == WithoutThinking && thinking
}

// Mode is a way to ask a model to think, or not to.
type Mode string

// The thinking modes.
const (
	ThinkingOff          Mode = "off"
	ThinkingEffort       Mode = "effort"       // by a level alone
	ThinkingAdaptive     Mode = "adaptive"     // Anthropic's, with an effort
	ThinkingBudget       Mode = "budget"       // by a number of tokens
	ThinkingBetweenTools Mode = "betweenTools" // Anthropic's least, on a model that cannot turn it off
)

// Tokens is a number of tokens.
type Tokens int
