package gemini

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
)

type request struct {
	Contents          []content        `json:"contents"`
	SystemInstruction *content         `json:"systemInstruction,omitempty"`
	Tools             []any            `json:"tools,omitempty"`
	ToolConfig        *toolConfig      `json:"toolConfig,omitempty"`
	GenerationConfig  generationConfig `json:"generationConfig"`
}

type tool struct {
	FunctionDeclarations []any `json:"functionDeclarations"`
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

func encode(t *wire.Translation) (wire.Call, error) {
	req := t.Request
	o, older := req.Options, olderModel.MatchString(req.Model)
	t.DropCacheMarks()
	path, err := wire.ModelPath(req.Model, "streamGenerateContent")
	if err != nil {
		return wire.Call{}, err
	}
	body := &request{GenerationConfig: generationConfig{
		MaxOutputTokens: o.MaxTokens, Temperature: o.Temperature, TopP: o.TopP, StopSequences: o.Stop,
		ThinkingConfig: encodeThinking(t, older),
	}}
	if body.Contents, err = (history{Translation: t, signAll: !older, noIDs: onVertex(t.Base)}).encode(); err != nil {
		return wire.Call{}, err
	}
	if system := req.Instructions(); len(system) > 0 {
		body.SystemInstruction = &content{"user", history{Translation: t}.userParts(system)}
	}
	if f := o.Format; f != nil {
		body.GenerationConfig.ResponseMIMEType = "application/json"
		if rawjson.Present(f.Schema) {
			body.GenerationConfig.ResponseJSONSchema = f.Schema
		}
	}
	if len(req.Tools) > 0 && o.ParallelToolCalls != nil && !*o.ParallelToolCalls {
		return wire.Call{}, llm.Unsupported("options.parallelToolCalls", "the gemini dialect cannot forbid parallel calls")
	}
	body.Tools = encodeTools(t)
	if t.TakesToolChoice() {
		body.ToolConfig = encodeToolChoice(req)
	}
	return wire.Call{Path: path, Query: url.Values{"alt": {"sse"}}, Body: body}, nil
}

func encodeTools(t *wire.Translation) (tools []any) {
	var functions tool
	for _, declared := range t.Tools {
		if declared.Type != "" {
			tools = append(tools, t.Whole("", declared.Native))
			continue
		}
		named := declaration{declared.Name, declared.Description, wire.Parameters(declared)}
		functions.FunctionDeclarations = append(functions.FunctionDeclarations, t.WithNative(named, declared.Native))
	}
	if functions.FunctionDeclarations == nil {
		return tools
	}
	return append([]any{functions}, tools...)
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

func encodeThinking(t *wire.Translation, older bool) *thinkingConfig {
	o := t.Options
	switch {
	case o.ReasoningBudget > 0:
		return &thinkingConfig{IncludeThoughts: true, ThinkingBudget: &o.ReasoningBudget}
	case o.ReasoningEffort == "":
		return nil
	case o.ReasoningEffort == "none":
		return &thinkingConfig{ThinkingBudget: new(0)}
	case older:
		t.Change("options.reasoningEffort", llm.Replaced, "the model takes a budget")
		return &thinkingConfig{IncludeThoughts: true, ThinkingBudget: new(min(wire.Budget(o), largestCommonBudget))}
	default:
		if !strings.EqualFold(thinkingLevels[o.ReasoningEffort], o.ReasoningEffort) {
			t.Change("options.reasoningEffort", llm.Replaced, "the model's highest level is high")
		}
		return &thinkingConfig{IncludeThoughts: true, ThinkingLevel: thinkingLevels[o.ReasoningEffort]}
	}
}
