package gemini

import (
	"errors"
	"net/url"
	"regexp"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type request struct {
	Contents          []content        `json:"contents"`
	SystemInstruction *content         `json:"systemInstruction,omitempty"`
	Tools             []tool           `json:"tools,omitempty"`
	ToolConfig        *toolConfig      `json:"toolConfig,omitempty"`
	GenerationConfig  generationConfig `json:"generationConfig"`
}

type tool struct {
	FunctionDeclarations []declaration `json:"functionDeclarations"`
}

type declaration struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// The older field, parameters, takes only a subset of JSON Schema.
	Parameters json.RawMessage `json:"parametersJsonSchema"`
}

type toolConfig struct {
	FunctionCallingConfig callingConfig `json:"functionCallingConfig"`
}

type callingConfig struct {
	Mode                 string   `json:"mode"`
	AllowedFunctionNames []string `json:"allowedFunctionNames,omitempty"`
}

type generationConfig struct {
	MaxOutputTokens    int             `json:"maxOutputTokens,omitempty"`
	Temperature        *float64        `json:"temperature,omitempty"`
	TopP               *float64        `json:"topP,omitempty"`
	StopSequences      []string        `json:"stopSequences,omitempty"`
	ResponseMIMEType   string          `json:"responseMimeType,omitempty"`
	ResponseJSONSchema json.RawMessage `json:"responseJsonSchema,omitempty"`
	ThinkingConfig     *thinkingConfig `json:"thinkingConfig,omitempty"`
}

type thinkingConfig struct {
	IncludeThoughts bool   `json:"includeThoughts,omitempty"`
	ThinkingBudget  *int   `json:"thinkingBudget,omitempty"`
	ThinkingLevel   string `json:"thinkingLevel,omitempty"`
}

// olderModel matches those before Gemini 3, which know no thinking levels and check no signatures.
var olderModel = regexp.MustCompile(`gemini-[12][.-]`)

func encode(base *url.URL, req llm.Request) (wire.Call, error) {
	o, older := req.Options, olderModel.MatchString(req.Model)
	path, err := wire.ModelPath(req.Model, "streamGenerateContent")
	if err != nil {
		return wire.Call{}, err
	}
	body := &request{GenerationConfig: generationConfig{
		MaxOutputTokens: o.MaxTokens, Temperature: o.Temperature, TopP: o.TopP, StopSequences: o.Stop,
		ThinkingConfig: encodeThinking(o, older),
	}}
	if body.Contents, err = (history{signAll: !older, noIDs: onVertex(base)}).encode(req.Messages); err != nil {
		return wire.Call{}, err
	}
	if req.System != "" {
		body.SystemInstruction = &content{"user", []any{part{Text: req.System}}}
	}
	if f := o.Format; f != nil {
		body.GenerationConfig.ResponseMIMEType = "application/json"
		if wire.Present(f.Schema) {
			body.GenerationConfig.ResponseJSONSchema = f.Schema
		}
	}
	if len(req.Tools) > 0 {
		if o.ParallelToolCalls != nil && !*o.ParallelToolCalls {
			return wire.Call{}, errors.New("options.parallelToolCalls: the gemini dialect cannot forbid parallel calls")
		}
		declarations := make([]declaration, len(req.Tools))
		for i, t := range req.Tools {
			declarations[i] = declaration{t.Name, t.Description, wire.Parameters(t)}
		}
		body.Tools = []tool{{declarations}}
	}
	if wire.HasTools(req, llm.Gemini) {
		body.ToolConfig = encodeToolChoice(req)
	}
	return wire.Call{Path: path, Query: url.Values{"alt": {"sse"}}, Body: body}, nil
}

func encodeToolChoice(req llm.Request) *toolConfig {
	switch choice := req.Options.ToolChoice; {
	case choice != nil && choice.Name != "":
		return &toolConfig{callingConfig{"ANY", []string{choice.Name}}}
	case choice != nil && choice.Mode == llm.ToolRequired:
		return &toolConfig{callingConfig{Mode: "ANY"}}
	case choice != nil && choice.Mode == llm.ToolNone:
		return &toolConfig{callingConfig{Mode: "NONE"}}
	case slices.ContainsFunc(req.Tools, func(t llm.Tool) bool { return t.Strict }):
		return &toolConfig{callingConfig{Mode: "VALIDATED"}}
	case choice != nil:
		return &toolConfig{callingConfig{Mode: "AUTO"}}
	default:
		return nil
	}
}

var thinkingLevels = map[string]string{"minimal": "MINIMAL", "low": "LOW", "medium": "MEDIUM", "high": "HIGH", "xhigh": "HIGH", "max": "HIGH"}

const largestCommonBudget = 24576 // Gemini 2.5 Flash's limit

func encodeThinking(o llm.Options, older bool) *thinkingConfig {
	switch {
	case o.ReasoningBudget > 0:
		return &thinkingConfig{IncludeThoughts: true, ThinkingBudget: &o.ReasoningBudget}
	case o.ReasoningEffort == "":
		return nil
	case o.ReasoningEffort == "none":
		return &thinkingConfig{ThinkingBudget: new(0)}
	case older:
		return &thinkingConfig{IncludeThoughts: true, ThinkingBudget: new(min(wire.Budget(o), largestCommonBudget))}
	default:
		return &thinkingConfig{IncludeThoughts: true, ThinkingLevel: thinkingLevels[o.ReasoningEffort]}
	}
}
