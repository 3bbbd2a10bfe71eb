package worstcase

import "github.com/llmbus/llmbus/pkg/llm"

// content is the part of a request whose tokens do not follow from its length.
type content struct {
	images     int
	mediaBytes int  // of images and documents in the body
	unmeasured bool // it has a document, or points to something that the provider holds or fetches
}

func measure(request llm.Request) (c content) {
	c.add(request.SystemBlocks, llm.RoleSystem)
	for i := range request.Messages {
		c.add(request.Messages[i].Content, request.Messages[i].Role)
	}
	return c
}

func (c *content) add(blocks []llm.Block, role llm.Role) {
	for i := range blocks {
		b := &blocks[i]
		c.mediaBytes += len(b.Data)
		switch b.Type {
		case llm.BlockImage:
			c.images++
		case llm.BlockDocument:
			c.unmeasured = c.unmeasured || b.Text == "" // a small compressed file can have a thousand pages
		case llm.BlockNative:
			json := string(b.Native.JSON)
			c.unmeasured = c.unmeasured || storedItem.MatchString(json) || role != llm.RoleAssistant && media.MatchString(json)
		default:
			c.add(b.Content, role)
		}
	}
}
