package codec

import (
	"github.com/llmbus/llmbus/internal/rawjson"
	"github.com/llmbus/llmbus/pkg/llm"
)

const tokensMember = "token_ids"

// TokensBlock returns an input to embed that is a JSON array of token ids, which only OpenAI's dialects take.
func TokensBlock(ids []byte) llm.Block {
	var object rawjson.Object
	object.Add(tokensMember, ids)
	return llm.Block{Type: llm.BlockNative, Native: NativeOf(llm.OpenAIChat, object.JSON())}
}

// InputTokens is the inverse of TokensBlock.
func InputTokens(b llm.Block) (ids []byte, ok bool) {
	ids = rawjson.Member(b.Native.In(llm.OpenAIChat), tokensMember)
	return ids, ids != nil
}
