package llm

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"

	"github.com/goccy/go-json"
)

var blocksByRole = map[Role][]BlockType{
	RoleUser:      {BlockText, BlockImage, BlockDocument, BlockToolResult, BlockNative},
	RoleAssistant: {BlockText, BlockReasoning, BlockToolCall, BlockNative},
	RoleSystem:    {BlockText, BlockNative},
}

// Validate reports what would make the message meaningless to every provider.
func (m Message) Validate() error {
	allowed, ok := blocksByRole[m.Role]
	if !ok {
		return fmt.Errorf("unknown role %q: want user, assistant or system", m.Role)
	}
	if len(m.Content) == 0 {
		return fmt.Errorf("a %s message has no content", m.Role)
	}
	if m.Source.ReplayState.tooDeep() {
		return fmt.Errorf("replayState: %w", ErrTooDeep)
	}
	if err := m.Native.validate(); err != nil {
		return err
	}
	return validateBlocks(m.Content, allowed, "a "+string(m.Role)+" message")
}

func validateBlocks(blocks []Block, allowed []BlockType, where string) error {
	for _, b := range blocks {
		switch {
		case !slices.Contains(allowed, b.Type):
			return fmt.Errorf("%s cannot hold a block of type %q", where, b.Type)
		case b.Type == BlockImage && b.URL == "" && (b.Data == "" || b.MediaType == ""):
			return errors.New("an image needs a url, or data and a mediaType")
		case b.Type == BlockDocument && b.URL == "" && b.Text == "" && (b.Data == "" || b.MediaType == ""):
			return errors.New("a document needs a url, text, or data and a mediaType")
		case b.Type == BlockNative && b.Native == Native{}:
			return errors.New("a native block needs its native JSON")
		case b.Type == BlockToolCall && (b.ID == "" || b.Name == ""):
			return errors.New("a tool call needs an id and a name")
		case b.Type == BlockToolResult && b.ToolCallID == "":
			return errors.New("a tool result needs a toolCallId")
		case b.Type != BlockToolResult && len(b.Content) > 0:
			return fmt.Errorf("a block of type %q cannot hold other blocks", b.Type)
		case !b.Cache.valid():
			return fmt.Errorf("unknown cache mark %q: want 5m or 1h", b.Cache)
		}
		if err := b.Native.validate(); err != nil {
			return err
		}
		if err := validateBlocks(b.Content, []BlockType{BlockText, BlockImage, BlockDocument, BlockNative}, "a tool result"); err != nil {
			return err
		}
	}
	return nil
}

// Validate reports what would make the request meaningless to every provider, and names the field.
func (r Request) Validate() error {
	if len(r.Messages) == 0 {
		return errors.New("messages: there are none")
	}
	if err := r.checkJSON(); err != nil {
		return err
	}
	for i, m := range r.Messages {
		// A reply that was cut off while it reasoned may be nothing but its replay state.
		if m.Role == RoleAssistant && len(m.Content) == 0 {
			continue
		}
		if err := m.Validate(); err != nil {
			return fmt.Errorf("messages[%d]: %w", i, err)
		}
	}
	for i, tool := range r.Tools {
		switch {
		case tool.Type != "" && tool.Native == Native{}:
			return fmt.Errorf("tools[%d] has a type, and so needs its native definition", i)
		case tool.Name == "" && tool.Type == "":
			return fmt.Errorf("tools[%d] has no name", i)
		case !isObjectOrAbsent(tool.Parameters):
			return fmt.Errorf("tools[%d].parameters is not a JSON object", i)
		case !tool.Cache.valid():
			return fmt.Errorf("tools[%d].cache is %q: want 5m or 1h", i, tool.Cache)
		}
	}
	if err := r.validateToolChoice(); err != nil {
		return err
	}
	return r.Options.validate()
}

func (r Request) validateToolChoice() error {
	switch choice := r.Options.ToolChoice; {
	case choice == nil:
		return nil
	case !slices.Contains([]ToolMode{ToolAuto, ToolNone, ToolRequired}, choice.Mode):
		return fmt.Errorf("options.toolChoice.mode is %q: want auto, none or required", choice.Mode)
	case choice.Name != "" && choice.Mode != ToolRequired:
		return errors.New("options.toolChoice.name needs the mode required")
	case len(r.Options.Extra) > 0, r.Options.Native != Native{}: // the provider may know of other tools
		return nil
	case choice.Mode == ToolRequired && !slices.ContainsFunc(r.Tools, func(t Tool) bool { return choice.Name == "" || t.Name == choice.Name }):
		return errors.New("options.toolChoice requires a tool that is not in tools")
	default:
		return nil
	}
}

func (o Options) validate() error {
	switch {
	case o.MaxTokens < 0:
		return errors.New("options.maxTokens is negative")
	case o.ReasoningBudget < 0:
		return errors.New("options.reasoningBudget is negative")
	case !isFiniteOrAbsent(o.Temperature):
		return errors.New("options.temperature is not a finite number")
	case !isFiniteOrAbsent(o.TopP):
		return errors.New("options.topP is not a finite number")
	case !slices.Contains([]string{"", "none", "minimal", "low", "medium", "high", "xhigh", "max"}, o.ReasoningEffort):
		return fmt.Errorf("options.reasoningEffort is %q: want none, minimal, low, medium, high, xhigh or max", o.ReasoningEffort)
	case o.ReasoningEffort == "none" && o.ReasoningBudget > 0:
		return errors.New("options.reasoningBudget contradicts the reasoningEffort none")
	case !o.CacheSystem.valid():
		return fmt.Errorf("options.cacheSystem is %q: want 5m or 1h", o.CacheSystem)
	case o.Format != nil && !isObjectOrAbsent(o.Format.Schema):
		return errors.New("options.format.schema is not a JSON object")
	}
	for _, dialect := range slices.Sorted(maps.Keys(o.Extra)) {
		if !dialect.valid() {
			return fmt.Errorf("options.extra names %q: want openai-chat, openai-responses, anthropic or gemini", dialect)
		}
		if !isObjectOrAbsent(o.Extra[dialect]) {
			return fmt.Errorf("options.extra[%s] is not a JSON object", dialect)
		}
	}
	for dialect, betas := range o.Betas {
		if !dialect.valid() || slices.ContainsFunc(betas, func(beta string) bool { return !betaName.MatchString(beta) }) {
			return fmt.Errorf("options.betas[%.40s]: want a known dialect, and names of letters, digits and - _ . = /", dialect)
		}
	}
	return nil
}

var betaName = regexp.MustCompile(`^[\w.=/-]{1,200}$`)

func (d Dialect) valid() bool {
	return d == OpenAIChat || d == OpenAIResponses || d == Anthropic || d == Gemini
}

func (c CacheMark) valid() bool { return c == "" || c == Cache5m || c == Cache1h }

func isFiniteOrAbsent(f *float64) bool { return f == nil || !(math.IsNaN(*f) || math.IsInf(*f, 0)) }

func isObjectOrAbsent(raw []byte) bool {
	return len(raw) == 0 || string(raw) == "null" || (bytes.HasPrefix(bytes.TrimSpace(raw), []byte("{")) && json.Valid(raw))
}
