package runner

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"
)

const traceparentKey = "traceparent"

// startSpan begins the span of one try of the tool call that ctx belongs to, under the run's trace context.
// With no tracer provider of its own, an agent uses that of ctx's span, as a sub-agent does its parent's.
func (a *Agent) startSpan(ctx context.Context, runTrace string) (context.Context, trace.Span) {
	call, provider := ToolCallFrom(ctx), a.TracerProvider
	if provider == nil {
		provider = trace.SpanFromContext(ctx).TracerProvider()
	}
	// A worker's own context may hold a span that has nothing to do with this run.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparentKey: runTrace})
	return provider.Tracer("github.com/llmbus/llmbus").Start(ctx, "execute_tool "+call.Name, trace.WithAttributes(
		semconv.GenAIOperationNameExecuteTool, semconv.GenAIToolName(call.Name), semconv.GenAIToolCallID(call.ID),
		semconv.GenAIAgentName(a.Name), semconv.GenAIConversationID(call.Session),
		attribute.String("llmbus.run.id", call.RunID), attribute.String("llmbus.tool.key", call.Key),
	))
}

// endSpan says how the try ended, and nothing of its arguments or result.
func endSpan(span trace.Span, r report) {
	var failure string
	switch {
	case r.waitsFor != "":
		span.SetAttributes(attribute.String("llmbus.tool.waits_for", string(r.waitsFor)))
	case r.failure != nil:
		failure = string(r.failure.Code)
	case r.result == nil:
		failure = "interrupted"
	case r.result.Content[0].IsError:
		failure = cmp.Or(string(r.outcome), "tool-error")
	}
	if failure != "" {
		span.SetStatus(codes.Error, failure)
		span.SetAttributes(semconv.ErrorTypeKey.String(failure))
	}
	span.End()
}

func traceparentOf(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparentKey]
}
