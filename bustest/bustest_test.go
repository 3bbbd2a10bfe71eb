package bustest_test

import (
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/bustest"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

func TestMain(m *testing.M) {
	os.Unsetenv(bustest.RecordVariable)
	goleak.VerifyTestMain(m)
}

func TestEveryMockBehaviour(t *testing.T) {
	failures := map[llm.Code][]mock.Step{
		"": {mock.Success, mock.SlowSuccess, mock.ReasoningSuccess, mock.ToolCallSuccess, mock.MaxTokens, mock.SplitBytes, mock.WrongContentType},
		llm.CodeTransport: {
			mock.ConnectionRefused, mock.ConnectionReset, mock.StreamDisconnect, mock.PartialDisconnect, mock.StreamEOF, mock.PartialEOF, mock.EmptyBody,
		},
		llm.CodeTimeout:        {mock.Stall, mock.NoHeaders, mock.KeepaliveOnly},
		llm.CodeEmptyResponse:  {mock.Empty},
		llm.CodeRateLimit:      {mock.RateLimit},
		llm.CodeServer:         {mock.ServerError, mock.ServiceUnavailable, mock.InStreamError},
		llm.CodeMalformed:      {mock.MalformedJSON, mock.MalformedEvent},
		llm.CodeAuth:           {mock.AuthError},
		llm.CodeQuota:          {mock.QuotaExceeded},
		llm.CodeContextWindow:  {mock.ContextOverflow},
		llm.CodeInvalidRequest: {mock.InvalidRequest, mock.PayloadTooLarge},
	}
	once := retry.Normal()
	once.MaxRetries = 0
	for want, steps := range failures {
		for _, step := range steps {
			t.Run(string(step.Behaviour), func(t *testing.T) {
				t.Parallel()
				kit := bustest.Start(t, bustest.Mock(step), bustest.Policy(once))
				var code llm.Code
				req := bus.Prompt("hi")
				req.Deadline = time.Now().Add(time.Minute) // so that a step which nothing ends fails the test
				if _, err := kit.Session().Ask(t.Context(), req); err != nil {
					code = bus.FailureOf(err).Code
				}
				if code != want {
					t.Errorf("code = %q, want %q", code, want)
				}
			})
		}
	}
}

func TestEachRefusedConnectionFailsOneAttempt(t *testing.T) {
	for _, dialect := range []llm.Dialect{llm.OpenAIChat, llm.OpenAIResponses, llm.Anthropic, llm.Gemini} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			refused := mock.ConnectionRefused
			kit := bustest.Start(t, bustest.Dialect(dialect), bustest.Mock(refused, refused, mock.Say("one"), refused, mock.Say("two")))
			for i, want := range []string{"one", "two"} {
				if got := kit.Ask(t, "hi"); got.Text() != want || got.Attempts != 3-i {
					t.Errorf("outcome = %+v, want %s on attempt %d", got, want, 3-i)
				}
			}
			if got := kit.Mock.Requests()[0].Dialect; string(got) != string(dialect) {
				t.Errorf("the mock was asked in %s", got)
			}
		})
	}
}

func TestBackoffIsPlannedButNotWaitedFor(t *testing.T) {
	t.Parallel()
	patient, _ := retry.Preset("always")
	kit := bustest.Start(t, bustest.Policy(patient), bustest.Mock(mock.RateLimit.WithRetryAfter(time.Hour), mock.Say("hello")))
	got := kit.Ask(t, "hi")
	retries := kit.Events(t, got.Session, events.TypeRetry)
	if got.Text() != "hello" || len(retries) != 1 || retries[0].Data.(*events.Retry).DelayMs != time.Hour.Milliseconds() {
		t.Errorf("outcome = %+v after %+v", got, retries)
	}
}

func TestOwnConsumerOwnConnectionAndVendorSDK(t *testing.T) {
	t.Parallel()
	kit := bustest.Start(t, bustest.Routes("fast", "smart"))
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	client, err := bus.Connect(t.Context(), kit.URL, bus.Options{})
	must(err)
	defer client.Close()
	_, err = client.NewSession(nil).Ask(t.Context(), bus.Prompt("hi"))
	must(err)
	sdk := openai.NewClient(option.WithBaseURL(kit.HTTP+"/v1"), option.WithAPIKey("none"))
	_, err = sdk.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{Model: "smart", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}})
	must(err)

	js, err := jetstream.New(kit.Conn)
	must(err)
	consumer, err := js.CreateConsumer(t.Context(), "llmbus_log", jetstream.ConsumerConfig{FilterSubject: "llmbus.*.outcome"})
	must(err)
	for _, want := range []string{"fast", "smart"} {
		msg, err := consumer.Next()
		must(err)
		e, err := kit.Client.Decode(t.Context(), msg.Data())
		must(err)
		if m := e.Data.(*events.Message); m.Route != want || m.Message.Text() != mock.DefaultText {
			t.Errorf("outcome = %+v, want the default text on route %s", m, want)
		}
	}
}

func TestACallLeftRunningDoesNotOutliveTheTest(t *testing.T) {
	t.Parallel()
	kit := bustest.Start(t, bustest.Mock(mock.Stall), bustest.Timeout(time.Hour))
	if _, err := kit.Session().Send(t.Context(), bus.Prompt("hi")); err != nil {
		t.Fatal(err)
	}
	if _, err := kit.Mock.WaitArrived(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
}

// BenchmarkStart reports a kit's start alone, and as ns/op its whole life with one call.
func BenchmarkStart(b *testing.B) {
	var starting time.Duration
	for b.Loop() {
		began := time.Now()
		inner := observe(b, func(t testing.TB) {
			kit := bustest.Start(t)
			starting += time.Since(began)
			kit.Ask(t, "hi")
		})
		if inner.Failed() {
			b.Fatal(inner.output.String())
		}
	}
	b.ReportMetric(starting.Seconds()*1000/float64(b.N), "ms/start")
}
