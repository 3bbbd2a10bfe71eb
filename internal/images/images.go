// Package images takes the images out of a request that a provider refused as too large.
package images

import (
	"slices"

	"github.com/llmbus/llmbus/pkg/llm"
)

// imageNote replaces an image, so that no message is left empty and the model knows.
const imageNote = "[An image was left out here because the request was too large.]"

// Drop returns messages with a note instead of each image, and how many there were.
func Drop(messages []llm.Message) ([]llm.Message, int) {
	messages, dropped := slices.Clone(messages), 0
	for i := range messages {
		messages[i].Content = dropImages(messages[i].Content, &dropped)
	}
	return messages, dropped
}

func dropImages(blocks []llm.Block, dropped *int) []llm.Block {
	blocks = slices.Clone(blocks)
	for i, b := range blocks {
		if b.Type == llm.BlockImage {
			blocks[i] = llm.Text(imageNote)
			*dropped++
		} else {
			blocks[i].Content = dropImages(b.Content, dropped)
		}
	}
	return blocks
}
