package telemetry_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/telemetry"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	traceID  = "0af7651916cd43dd8448eb211c80319c"
	parentID = "b7ad6b7169203331"
	sampled  = "00-" + traceID + "-" + parentID + "-01"
)

// receiver is an OTLP collector.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []*otlp.Span
	wire  []byte
}

func (r *receiver) Export(_ context.Context, req *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range req.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			r.spans = append(r.spans, scope.Spans...)
		}
	}
	var err error
	r.wire, err = proto.MarshalOptions{}.MarshalAppend(r.wire, req)
	return &collector.ExportTraceServiceResponse{}, err
}

func receive(t *testing.T, protocol string) *receiver {
	r := &receiver{}
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	if protocol == "grpc" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		collector.RegisterTraceServiceServer(server, r)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+listener.Addr().String())
		return r
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		var export collector.ExportTraceServiceRequest
		body, _ := io.ReadAll(req.Body)
		if err := proto.Unmarshal(body, &export); err != nil || req.URL.Path != "/v1/traces" {
			t.Errorf("export to %s: %v", req.URL.Path, err)
		}
		_, _ = r.Export(req.Context(), &export)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return r
}

// spread runs each service on a journal of its own, as separate processes would, and two of each.
func spread(t *testing.T, watch func(*journal.Journal), script ...mock.Step) (r *rig.Rig, provider *mock.Server, stop func()) {
	r, provider = rig.New(t, topology.Storage{InMemory: true}), mock.Start(t, script...)
	var p host.Pipeline
	p.Caller.Routes = rig.Routes(t, fmt.Sprintf("routes:\n  main: {dialect: openai-chat, baseURL: %q, model: m, retry: {initialDelay: 1ms}}", provider.URL+"/v1"))
	var stops []func()
	for _, service := range slices.Repeat([]string{"retrier", "assembler", "caller"}, 2) {
		p.Journal = r.Journal()
		watch(p.Journal)
		stops = append(stops, r.Run(p, service))
	}
	return r, provider, func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// traced makes calls, and returns once every process has sent its spans.
func traced(t *testing.T, calls func(*bus.Client), script ...mock.Step) *mock.Server {
	var flushes []func()
	r, provider, stop := spread(t, func(j *journal.Journal) { flushes = append(flushes, telemetry.Trace(t.Context(), j)) }, script...)
	calls(r.Client())
	stop()
	for _, flush := range flushes {
		flush()
	}
	return provider
}

func show(v *common.AnyValue) string {
	switch v := v.Value.(type) {
	case *common.AnyValue_StringValue:
		return v.StringValue
	case *common.AnyValue_IntValue:
		return fmt.Sprint(v.IntValue)
	case *common.AnyValue_ArrayValue:
		return show(v.ArrayValue.Values[0])
	default:
		return "set"
	}
}

func attributes(span *otlp.Span) map[string]string {
	all := map[string]string{}
	for _, kv := range span.Attributes {
		all[kv.Key] = show(kv.Value)
	}
	return all
}

// tree returns the span of the only call, and those of its attempts in order.
func (r *receiver) tree(t *testing.T, attempts int) (*otlp.Span, []*otlp.Span) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.spans) != 1+attempts {
		t.Fatalf("got %d spans, want one for the call and %d for its attempts: %v", len(r.spans), attempts, r.spans)
	}
	slices.SortFunc(r.spans, func(a, b *otlp.Span) int {
		return strings.Compare(attributes(a)["llmbus.attempt"], attributes(b)["llmbus.attempt"])
	})
	call, ids, at := r.spans[0], map[string]bool{string(r.spans[0].SpanId): true}, r.spans[0].StartTimeUnixNano
	for _, span := range r.spans[1:] {
		if !slices.Equal(span.ParentSpanId, call.SpanId) || !slices.Equal(span.TraceId, call.TraceId) || ids[string(span.SpanId)] ||
			span.StartTimeUnixNano < at || span.EndTimeUnixNano > call.EndTimeUnixNano || span.Name != "chat m" || span.Kind != otlp.Span_SPAN_KIND_CLIENT {
			t.Errorf("%v is not the next child of %v", span, call)
		}
		ids[string(span.SpanId)], at = true, span.EndTimeUnixNano
	}
	return call, r.spans[1:]
}

func TestOneSpanForACallAndOneForEachAttempt(t *testing.T) {
	for _, protocol := range []string{"", "grpc"} {
		t.Run("protocol="+protocol, func(t *testing.T) {
			received := receive(t, protocol)
			req := bus.Prompt("a SECRET prompt")
			req.ID, req.System, req.Traceparent, req.Options.MaxTokens = "c1", "SECRET rules", sampled, 50
			asked := traced(t, func(client *bus.Client) {
				session, _ := client.Session("s1", nil)
				if _, err := session.Ask(rig.Context(t), req); err != nil {
					t.Fatal(err)
				}
			}, mock.ServerError.WithText("you said SECRET"), mock.PartialDisconnect.WithText("SECRET half of it"), mock.Say("a SECRET answer")).Requests()

			call, attempts := received.tree(t, 3)
			if hex.EncodeToString(call.TraceId) != traceID || hex.EncodeToString(call.ParentSpanId) != parentID || call.Status.GetCode() != otlp.Status_STATUS_CODE_UNSET {
				t.Errorf("the call's span is %v, want a child of %s without error", call, sampled)
			}
			if first := attributes(attempts[0]); first["error.type"] != "SERVER" || first["http.response.status_code"] != "500" ||
				first["llmbus.provider.request_id"] != asked[0].ID || attempts[0].Status.GetCode() != otlp.Status_STATUS_CODE_ERROR {
				t.Errorf("the first attempt's span is %v", attempts[0])
			}
			got := attributes(attempts[2])
			delete(got, "llmbus.retry.delay_ms")
			if diff := cmp.Diff(map[string]string{
				"gen_ai.operation.name": "chat", "gen_ai.provider.name": "main", "gen_ai.conversation.id": "s1",
				"gen_ai.request.model": "m", "gen_ai.request.max_tokens": "50", "gen_ai.request.stream": "set",
				"gen_ai.response.finish_reasons": "stop", "gen_ai.response.time_to_first_chunk": "set",
				"gen_ai.usage.input_tokens": fmt.Sprint(asked[2].InputTokens), "gen_ai.usage.output_tokens": fmt.Sprint(asked[2].OutputTokens),
				"gen_ai.usage.cache_read.input_tokens": "0", "gen_ai.usage.cache_creation.input_tokens": "0", "gen_ai.usage.reasoning.output_tokens": "0",
				"llmbus.route": "main", "llmbus.call.id": "c1", "llmbus.turn": "1", "llmbus.step": "1", "llmbus.attempt": "3", "llmbus.retry.reason": "backoff",
			}, got); diff != "" {
				t.Errorf("the last attempt's attributes (-want +got):\n%s", diff)
			}
			if strings.Contains(string(received.wire), "SECRET") || !strings.Contains(string(received.wire), "service.name") {
				t.Errorf("want a service's name and no message content in %q", received.wire)
			}
		})
	}
}

func TestAFailedCallWithNoParentIsOneTrace(t *testing.T) {
	received := receive(t, "")
	req := bus.Prompt("hi")
	req.Traceparent = "00-not-a-trace"
	traced(t, func(client *bus.Client) { _, _ = client.NewSession(nil).Ask(rig.Context(t), req) }, mock.ServerError, mock.AuthError)
	if call, _ := received.tree(t, 2); len(call.ParentSpanId) != 0 || attributes(call)["error.type"] != "AUTH" || attributes(call)["llmbus.failure.reason"] != "not-retryable" {
		t.Errorf("the call's span is %v, want a root that failed as AUTH", call)
	}
}

func TestTheParentComesFromTheContext(t *testing.T) {
	received := receive(t, "")
	inTrace, _ := trace.TraceIDFromHex(traceID)
	parent, _ := trace.SpanIDFromHex(parentID)
	ctx := trace.ContextWithSpanContext(rig.Context(t), trace.NewSpanContext(trace.SpanContextConfig{TraceID: inTrace, SpanID: parent, TraceFlags: trace.FlagsSampled}))
	traced(t, func(client *bus.Client) { _, _ = client.NewSession(nil).Ask(ctx, bus.Prompt("hi")) }, mock.Success)
	if call, _ := received.tree(t, 1); hex.EncodeToString(call.ParentSpanId) != parentID {
		t.Errorf("the call's span is %v, want a child of %s", call, parentID)
	}
}

func TestEveryProcessSamplesACallAlike(t *testing.T) {
	received := receive(t, "")
	t.Setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
	t.Setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
	const calls = 40
	traced(t, func(client *bus.Client) {
		for range calls {
			_, _ = client.NewSession(nil).Ask(rig.Context(t), bus.Prompt("hi"))
		}
	}, slices.Repeat([]mock.Step{mock.AuthError}, calls)...)
	perTrace := map[string]int{}
	for _, span := range received.spans {
		perTrace[string(span.TraceId)]++
	}
	if n := len(perTrace); n == 0 || n == calls || len(received.spans) != 2*n {
		t.Errorf("%d spans in %d traces of %d calls: want some of the calls, each whole", len(received.spans), n, calls)
	}
}

func TestNothingIsExported(t *testing.T) {
	for _, c := range []struct{ variable, value, traceparent string }{
		{"OTEL_EXPORTER_OTLP_ENDPOINT", "", sampled},
		{"OTEL_SDK_DISABLED", "TRUE", sampled},
		{"OTEL_TRACES_EXPORTER", "none", sampled},
		{"OTEL_TRACES_EXPORTER", "zipkin", sampled},
		{"OTEL_TRACES_SAMPLER", "parentbased_always_on", strings.TrimSuffix(sampled, "1") + "0"},
	} {
		t.Run(c.variable+"="+c.value, func(t *testing.T) {
			received := receive(t, "")
			if t.Setenv(c.variable, c.value); c.value == "" {
				// Off means no exporter, and so none of its goroutines.
				j := rig.New(t, topology.Storage{InMemory: true}).Journal()
				before := goleak.IgnoreCurrent()
				telemetry.Trace(t.Context(), j)
				goleak.VerifyNone(t, before)
				return
			}
			req := bus.Prompt("hi")
			req.Traceparent = c.traceparent
			traced(t, func(client *bus.Client) {
				if _, err := client.NewSession(nil).Ask(rig.Context(t), req); err != nil {
					t.Fatal(err)
				}
			}, mock.Success)
			if len(received.spans) > 0 {
				t.Errorf("got %v", received.spans)
			}
		})
	}
}
