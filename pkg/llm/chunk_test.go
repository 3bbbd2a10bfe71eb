package llm_test

import (
	"testing"

	"github.com/llmbus/llmbus/pkg/llm"
)

func TestOnlyTheChunksOfBlocksAreContent(t *testing.T) {
	for kind, want := range map[llm.ChunkType]bool{llm.ChunkBlockStart: true, llm.ChunkNativeDelta: true, llm.ChunkUsage: false, llm.ChunkNativeEvent: false} {
		if got := (llm.Chunk{Type: kind}).IsContent(); got != want {
			t.Errorf("%s: got %t", kind, got)
		}
	}
	if llm.FailedChunk(llm.Failf(llm.CodeServer, "down")).IsContent() {
		t.Error("a finish is content")
	}
}
