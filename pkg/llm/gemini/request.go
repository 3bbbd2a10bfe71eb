package gemini

import (
	"net/url"
	"slices"
	"strings"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/llm/internal/wire"
	"github.com/llmbus/llmbus/pkg/llm/models"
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

func encode(t *wire.Translation) (wire.Call, error) {
	req := t.Request
	o := req.Options
	t.DropCacheMarks()
	path, err := wire.ModelPath(req.Model, "streamGenerateContent")
	if err != nil {
		return wire.Call{}, err
	}
	body := &request{GenerationConfig: generationConfig{
		MaxOutputTokens: o.MaxTokens, Temperature: o.Temperature, TopP: o.TopP, StopSequences: o.Stop,
		ThinkingConfig: encodeThinking(t),
	}}
	if body.Contents, err = (history{Translation: t, signAll: t.Facts.NeedsSignature != models.No, noIDs: onVertex(t.Base)}).encode(); err != nil {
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
	body.Tools = encodeTools(t)
	if t.TakesToolChoice() {
		body.ToolConfig = encodeToolChoice(req)
		if wire.ForbidsParallelCalls(o) {
			t.Change("options.parallelToolCalls", llm.Replaced, "Gemini cannot forbid parallel calls, so only a reply's first call is kept")
		}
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

func encodeThinking(t *wire.Translation) *thinkingConfig {
	switch o := t.Options; {
	case o.ReasoningBudget > 0:
		return &thinkingConfig{IncludeThoughts: true, ThinkingBudget: &o.ReasoningBudget}
	case o.ReasoningEffort == "":
		return nil
	case o.ReasoningEffort == "none":
		return &thinkingConfig{ThinkingBudget: new(0)}
	case t.Facts.Efforts == nil && (o.ReasoningEffort == "xhigh" || o.ReasoningEffort == "max"):
		t.Change("options.reasoningEffort", llm.Replaced, "the highest level that every Gemini knows is high")
		return &thinkingConfig{IncludeThoughts: true, ThinkingLevel: "HIGH"}
	default:
		return &thinkingConfig{IncludeThoughts: true, ThinkingLevel: strings.ToUpper(o.ReasoningEffort)}
	}
}
