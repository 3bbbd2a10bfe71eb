package telemetry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
)

// spans creates each span after the fact, from the event that ends it. A call's
// spans may come from several processes, so their ids are derived from the log.
type spans struct {
	tracer    trace.Tracer
	namespace events.Namespace
}

func newSpans(provider trace.TracerProvider, namespace events.Namespace) spans {
	return spans{provider.Tracer("github.com/llmbus/llmbus", trace.WithSchemaURL(semconv.SchemaURL)), namespace}
}

func (s spans) observe(e events.Event, call *events.Call) {
	switch d := e.Data.(type) {
	case *events.RequestError:
		// The call's span is started only as the parent, for its id and sampling decision. It is not ended, so not exported.
		ctx, _ := s.beginCall(e, call)
		s.attempt(ctx, e, call, &d.AttemptEnd, llm.FailedChunk(&d.Failure).Reason)
	case *events.Message:
		ctx, span := s.beginCall(e, call)
		s.attempt(ctx, e, call, &d.AttemptEnd, &d.Finish)
		endCall(span, e, call, nil)
	case *events.Failed:
		_, span := s.beginCall(e, call)
		span.SetAttributes(attribute.String("llmbus.failure.reason", string(d.Reason)))
		endCall(span, e, call, &d.Failure)
	}
}

func (s spans) beginCall(e events.Event, call *events.Call) (context.Context, trace.Span) {
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": call.Trace})
	return s.tracer.Start(s.withIDs(ctx, e, call, 0), "llmbus call", trace.WithTimestamp(time.UnixMilli(call.Timing.RequestedAt)))
}

func endCall(span trace.Span, outcome events.Event, call *events.Call, failure *llm.Failure) {
	last := call.LastAttempt()
	span.SetAttributes(describe(outcome, last)...)
	span.SetAttributes(attribute.Int("llmbus.attempts", last.Attempt))
	end(span, failure, max(outcome.Time.UnixMilli(), call.Timing.RequestedAt))
}

func (s spans) attempt(ctx context.Context, e events.Event, call *events.Call, a *events.AttemptEnd, finish *llm.Finish) {
	_, span := s.tracer.Start(s.withIDs(ctx, e, call, a.Attempt), strings.TrimSpace("chat "+a.Model),
		trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(time.UnixMilli(a.Timing.StartedAt)))
	attrs := append(describe(e, a.AttemptRef), describeOptions(&call.Request.Options)...)
	attrs = append(attrs, attribute.Int("llmbus.attempt", a.Attempt), semconv.GenAIResponseFinishReasons(string(finish.Kind)))
	if a.Timing.FirstChunkAt != 0 {
		attrs = append(attrs, semconv.GenAIResponseTimeToFirstChunk(seconds(a.Timing.StartedAt, a.Timing.FirstChunkAt)))
	}
	if a.Replayed {
		attrs = append(attrs, attribute.Bool("llmbus.replayed", true)) // and no usage, which cost nothing
	} else if a.Usage != nil {
		attrs = append(attrs, describeUsage(a.Usage)...)
	}
	if a.USD != nil {
		attrs = append(attrs, attribute.Float64("llmbus.cost.usd", a.USD.Float64()), attribute.Bool("llmbus.cost.partial", a.Partial))
	}
	if r := call.Retry; r != nil {
		attrs = append(attrs, attribute.String("llmbus.retry.reason", string(r.Reason)), attribute.Int64("llmbus.retry.delay_ms", r.DelayMs))
	}
	span.SetAttributes(attrs...)
	end(span, finish.Failure, max(a.Timing.FinishedAt, a.Timing.StartedAt))
}

// end ends a span. It leaves a failure's message out: a provider may quote the prompt in it.
func end(span trace.Span, f *llm.Failure, atMs int64) {
	if f != nil {
		span.SetStatus(codes.Error, string(f.Code))
		span.SetAttributes(semconv.ErrorTypeKey.String(string(f.Code)))
		if f.Status != 0 {
			span.SetAttributes(semconv.HTTPResponseStatusCode(f.Status))
		}
		if f.RequestID != "" {
			span.SetAttributes(attribute.String("llmbus.provider.request_id", f.RequestID))
		}
	}
	span.End(trace.WithTimestamp(time.UnixMilli(atMs)))
}

func describe(e events.Event, ref events.AttemptRef) []attribute.KeyValue {
	provider := semconv.GenAIProviderNameKey.String(ref.Route)
	if ref.Route == "gemini" {
		provider = semconv.GenAIProviderNameGCPGemini
	}
	return []attribute.KeyValue{
		semconv.GenAIOperationNameChat, provider, semconv.GenAIRequestModel(ref.Model), semconv.GenAIConversationID(e.Session),
		attribute.String("llmbus.route", ref.Route), attribute.String("llmbus.call.id", ref.CallID),
		attribute.Int("llmbus.turn", ref.Turn), attribute.Int("llmbus.step", ref.Step),
	}
}

func describeOptions(o *llm.Options) []attribute.KeyValue {
	attrs := []attribute.KeyValue{semconv.GenAIRequestStream(true)}
	if o.MaxTokens != 0 {
		attrs = append(attrs, semconv.GenAIRequestMaxTokens(o.MaxTokens))
	}
	if o.Temperature != nil {
		attrs = append(attrs, semconv.GenAIRequestTemperature(*o.Temperature))
	}
	if o.TopP != nil {
		attrs = append(attrs, semconv.GenAIRequestTopP(*o.TopP))
	}
	return attrs
}

// describeUsage adds the cached tokens to the input, as the conventions ask and the log does not.
func describeUsage(u *llm.Usage) []attribute.KeyValue {
	return []attribute.KeyValue{
		semconv.GenAIUsageInputTokens(u.PromptTokens()), semconv.GenAIUsageOutputTokens(u.OutputTokens),
		semconv.GenAIUsageCacheReadInputTokens(u.CacheReadTokens), semconv.GenAIUsageCacheCreationInputTokens(u.CacheWriteTokens),
		semconv.GenAIUsageReasoningOutputTokens(u.ReasoningTokens),
	}
}

// withIDs derives the ids of an attempt's span, or of the call's for attempt 0, and puts them in ctx for chosenIDs.
func (s spans) withIDs(ctx context.Context, e events.Event, call *events.Call, attempt int) context.Context {
	// The time keeps the ids distinct if a session is deleted and its id and call ids are used again.
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %s %d %d", s.namespace, e.Session, call.Request.CallID, call.Timing.RequestedAt, attempt))
	return context.WithValue(ctx, chosenIDs{}, sum)
}

// chosenIDs is an IDGenerator that returns the ids from withIDs. It is also their context key.
type chosenIDs struct{}

func (c chosenIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	sum, _ := ctx.Value(c).([sha256.Size]byte)
	return trace.TraceID(sum[:16]), trace.SpanID(sum[16:24])
}

func (c chosenIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	_, id := c.NewIDs(ctx)
	return id
}
