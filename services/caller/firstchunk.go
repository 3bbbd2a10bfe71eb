package caller

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/llmbus/llmbus/pkg/llm"
)

// timedChunks is chunks, cut short if no content comes within the route's FirstChunkTimeout.
func (p Plan) timedChunks(ctx context.Context) iter.Seq[llm.Chunk] {
	limit := p.Route.FirstChunkTimeout
	if limit == 0 {
		return p.chunks(ctx)
	}
	late := llm.Failf(llm.CodeTimeout, "the provider sent no content for %v (firstChunkTimeout)", limit)
	if len(p.Attempt.Fallback) > 0 {
		late.MoveTo = llm.OtherRoute
	}
	return func(yield func(llm.Chunk) bool) {
		ctx, hangUp := context.WithCancelCause(ctx)
		defer hangUp(nil)
		timer := time.AfterFunc(limit, func() { hangUp(late) })
		defer timer.Stop()
		waiting := true
		for chunk := range p.chunks(ctx) {
			if waiting && chunk.IsContent() {
				waiting = false
				timer.Stop()
			}
			if !yield(chunk) {
				return
			}
		}
	}
}

func hasContent(chunks []llm.Chunk) bool { return slices.ContainsFunc(chunks, llm.Chunk.IsContent) }
