package dialect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/goccy/go-json"

	"github.com/llmbus/llmbus/pkg/llm"
)

// textOr is content that comes as a plain string or as a list of parts.
type textOr[Part any] struct {
	text  *string
	parts []Part
}

func (c *textOr[Part]) UnmarshalJSON(raw []byte) error {
	switch raw[0] {
	case '"':
		return json.Unmarshal(raw, &c.text)
	case '[', 'n':
		if err := json.Unmarshal(raw, &c.parts); err != nil {
			return fmt.Errorf("in a list of parts: %w", Reword(err))
		}
		return nil
	default:
		return errors.New("want a string or an array")
	}
}

// blocks converts the content. A part may become no block.
func (c textOr[Part]) blocks(convert func(Part) (llm.Block, error)) ([]llm.Block, error) {
	if c.text != nil {
		return []llm.Block{llm.Text(*c.text)}, nil
	}
	var blocks []llm.Block
	for i, part := range c.parts {
		block, err := convert(part)
		if err != nil {
			return nil, fmt.Errorf("content[%d]: %w", i, err)
		}
		if block.Type != "" {
			blocks = append(blocks, block)
		}
	}
	return blocks, nil
}

// cacheControl is Anthropic's cache mark, which OpenAI clients of OpenRouter send too.
type cacheControl struct {
	TTL llm.CacheMark `json:"ttl"`
}

func (c *cacheControl) mark() llm.CacheMark {
	switch {
	case c == nil:
		return ""
	case c.TTL == "":
		return llm.Cache5m
	default:
		return c.TTL
	}
}

// setSystem joins the opening instructions.
func (r *Request) setSystem(blocks []llm.Block) error {
	var text []byte
	for i, b := range blocks {
		if b.Type != llm.BlockText {
			return fmt.Errorf("instructions cannot hold a block of type %q", b.Type)
		}
		if i > 0 {
			text = append(text, "\n\n"...)
		}
		if text = append(text, b.Text...); b.Cache != "" {
			r.Options.CacheSystem = b.Cache
		}
	}
	r.System = string(text)
	return nil
}

// addMessage checks a message and appends it. Clients echo replies that said nothing; those are left out.
func (r *Request) addMessage(m llm.Message) error {
	if m.Role == llm.RoleAssistant {
		m.Content = slices.DeleteFunc(m.Content, func(b llm.Block) bool { return b.Type != llm.BlockToolCall && b.Type != llm.BlockImage && b.Text == "" })
		if len(m.Content) == 0 {
			return nil
		}
	}
	r.Messages = append(r.Messages, m)
	return m.Validate()
}
