package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"

	"github.com/llmbus/llmbus/internal/journal"
)

// flushTimeout is how long a stopping process waits for a collector.
const flushTimeout = 3 * time.Second

// Trace exports spans for what the journal appends, if the standard OTEL_
// variables ask for that. Otherwise it does nothing, now or later. Call flush
// once the services have stopped. Trouble with tracing is logged, and never stops a call.
func Trace(ctx context.Context, j *journal.Journal) (flush func()) {
	exporter, err := exporterFromEnvironment(ctx)
	if err != nil {
		j.Logger().Warn("no spans will be exported", "error", err)
	}
	if exporter == nil || err != nil {
		return func() {}
	}
	described, err := resource.New(ctx, resource.WithAttributes(semconv.ServiceName("llmbus")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		j.Logger().Warn("OTEL_RESOURCE_ATTRIBUTES was read in part", "error", err)
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(loggedExporter{exporter, j.Logger()}), sdktrace.WithResource(described), sdktrace.WithIDGenerator(chosenIDs{}),
	)
	j.OnAppend(newSpans(provider, j.Names().Namespace).observe)
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			j.Logger().Warn("the last spans were not exported", "error", err)
		}
	}
}

// exporterFromEnvironment returns nil if tracing is off. The exporters read the rest of the variables themselves.
func exporterFromEnvironment(ctx context.Context) (sdktrace.SpanExporter, error) {
	variable := func(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_" + name))) }
	otlp := func(name string) string {
		return cmp.Or(variable("EXPORTER_OTLP_TRACES_"+name), variable("EXPORTER_OTLP_"+name))
	}
	wanted := variable("TRACES_EXPORTER")
	switch {
	case variable("SDK_DISABLED") == "true", wanted == "none", wanted == "" && otlp("ENDPOINT") == "":
		return nil, nil
	case wanted != "" && !slices.Contains(strings.Split(strings.ReplaceAll(wanted, " ", ""), ","), "otlp"):
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %.40q: want otlp or none", wanted)
	}
	switch protocol := otlp("PROTOCOL"); protocol {
	case "grpc":
		return otlptracegrpc.New(ctx)
	case "", "http/protobuf", "http/json":
		return otlptracehttp.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %.40q: want http/protobuf, http/json or grpc", protocol)
	}
}

// loggedExporter sends its errors to the process's log, in place of the SDK's global handler.
type loggedExporter struct {
	sdktrace.SpanExporter
	logger *slog.Logger
}

func (e loggedExporter) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	if err := e.SpanExporter.ExportSpans(ctx, spans); err != nil {
		e.logger.Warn("spans were not exported", "spans", len(spans), "error", err)
	}
	return nil
}
