package bus

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// traceparent returns the given W3C trace context if it is valid, and otherwise that of ctx's span, if any.
func traceparent(ctx context.Context, given string) string {
	const key = "traceparent"
	if given != "" {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{key: given})
	}
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[key]
}
