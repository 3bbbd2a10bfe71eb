package host

import "context"

type hookKey struct{}

// WithHook returns a context under which [Pipeline.Start] first calls hook, once the journal is open.
// It is how the commands and bustest reach settings that llmbus.Config does not make public.
func WithHook(ctx context.Context, hook func(*Pipeline) error) context.Context {
	return context.WithValue(ctx, hookKey{}, hook)
}
