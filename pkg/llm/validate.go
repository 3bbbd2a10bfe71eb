package llm

import (
	"errors"
	"fmt"
	"slices"
)

var blocksByRole = map[Role][]BlockType{
	RoleUser:      {BlockText, BlockImage, BlockToolResult},
	RoleAssistant: {BlockText, BlockReasoning, BlockToolCall},
	RoleSystem:    {BlockText},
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
	return validateBlocks(m.Content, allowed, "a "+string(m.Role)+" message")
}

func validateBlocks(blocks []Block, allowed []BlockType, where string) error {
	for _, b := range blocks {
		switch {
		case !slices.Contains(allowed, b.Type):
			return fmt.Errorf("%s cannot hold a block of type %q", where, b.Type)
		case b.Type == BlockImage && b.URL == "" && (b.Data == "" || b.MediaType == ""):
			return errors.New("an image needs a url, or data and a mediaType")
		case b.Type == BlockToolCall && (b.ID == "" || b.Name == ""):
			return errors.New("a tool call needs an id and a name")
		case b.Type == BlockToolResult && b.ToolCallID == "":
			return errors.New("a tool result needs a toolCallId")
		}
		if err := validateBlocks(b.Content, []BlockType{BlockText, BlockImage}, "a tool result"); err != nil {
			return err
		}
	}
	return nil
}
