package images_test

import (
	"reflect"
	"testing"

	"github.com/llmbus/llmbus/internal/images"
	"github.com/llmbus/llmbus/pkg/llm"
)

func TestDropLeavesANoteAndDoesNotChangeItsArgument(t *testing.T) {
	image := llm.Image("image/png", []byte{1})
	withImages := func() []llm.Message {
		return []llm.Message{llm.User(llm.Text("look"), image), llm.ToolResult("a", image)}
	}
	messages := withImages()
	without, dropped := images.Drop(messages)
	if dropped != 2 || without[0].Content[1].Type != llm.BlockText || without[1].Content[0].Content[0].Type != llm.BlockText {
		t.Errorf("dropped %d, leaving %+v", dropped, without)
	}
	if !reflect.DeepEqual(messages, withImages()) {
		t.Errorf("the argument has become %+v", messages)
	}
}
