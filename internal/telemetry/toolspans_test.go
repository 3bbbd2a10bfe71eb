package telemetry_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
)

func TestToolsHaveSpansInTheRunsTrace(t *testing.T) {
	received, own := receive(t, ""), tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(own))
	type order struct{ ID string }
	seenByTool := make(chan trace.SpanID, 1)
	traced(t, func(client *bus.Client) {
		stop, err := bus.ServeTools(rig.JournalOf(client).Conn().Conn, bus.Options{}, bus.NewTool("lookup", "", func(ctx context.Context, _ order) (string, error) {
			seenByTool <- trace.SpanContextFromContext(ctx).SpanID()
			return "", errors.New("a SECRET failure")
		}))
		if err != nil {
			t.Fatal(err)
		}
		defer stop()
		billing := bus.Agent{Name: "billing", Tools: []bus.Tool{bus.NewRemoteTool[order](client, "lookup", "")}}
		req := bus.Prompt("hello")
		req.Traceparent = sampled
		if _, err := (bus.Agent{Name: "desk", TracerProvider: provider, Tools: []bus.Tool{billing.AsTool("")}}).Run(rig.Context(t), client.NewSession(nil), req); err != nil {
			t.Fatal(err)
		}
	}, mock.CallTool("billing", `{"task":"a SECRET task"}`), mock.CallTool("lookup", `{"ID":"SECRET"}`), mock.Say("none"), mock.Say("done"))

	names, children := map[string]string{parentID: "the run's parent"}, map[string]int{}
	for _, span := range own.Started() {
		names[span.SpanContext().SpanID().String()] = span.Name()
	}
	for _, span := range own.Ended() {
		children[fmt.Sprintf("%s > %s %s", names[span.Parent().SpanID().String()], span.Name(), span.Status().Description)]++
		if span.SpanContext().TraceID().String() != traceID || strings.Contains(fmt.Sprint(tracetest.SpanStubFromReadOnlySpan(span)), "SECRET") {
			t.Errorf("%s is in another trace, or has content", span.Name())
		}
	}
	for _, span := range received.spans {
		if span.Name == "llmbus call" {
			children[names[hex.EncodeToString(span.ParentSpanId)]+" > "+span.Name]++
		}
	}
	children[names[(<-seenByTool).String()]+" > the remote tool"]++
	if diff := cmp.Diff(map[string]int{
		"the run's parent > llmbus call": 2, "the run's parent > execute_tool billing ": 1,
		"execute_tool billing > llmbus call": 2, "execute_tool billing > execute_tool lookup tool-error": 1, "execute_tool lookup > the remote tool": 1,
	}, children); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
