package llm

import "context"

// TokenCounter is an Adapter that can ask its provider for the size of a request.
type TokenCounter interface {
	// CountTokens sends at most one request. Where the dialect has no way to ask, its failure has Unsupported set.
	CountTokens(ctx context.Context, req Request) (TokenCount, *Failure)
}

// TokenCount is what a provider says that a request would take.
type TokenCount struct {
	InputTokens int `json:"inputTokens"`
	// Native is its whole answer.
	Native Native `json:"native,omitzero"`
}
