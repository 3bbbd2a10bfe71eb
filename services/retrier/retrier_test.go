package retrier_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
	"github.com/llmbus/llmbus/services/caller"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFallback(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		script []mock.Step
		reason retry.Reason // empty: no fallback follows
	}{
		{[]mock.Step{mock.ServerError, mock.Empty, mock.PartialEOF}, retry.RetriesSpent},
		{[]mock.Step{mock.RateLimit.WithRetryAfter(time.Hour)}, retry.RetryAfterTooLong},
		{[]mock.Step{mock.QuotaExceeded}, retry.NotRetryable},
		{[]mock.Step{mock.AuthError}, retry.NotRetryable},
		{[]mock.Step{mock.ContextOverflow}, retry.NotRetryable},
		{[]mock.Step{mock.InvalidRequest}, ""},
	} {
		t.Run(string(c.script[0].Behaviour), func(t *testing.T) {
			t.Parallel()
			w := rig.Idle(t, "", c.script...)
			backup := w.StartWithBackup("fallback: [backup]", mock.ServerError, mock.Say("rescued"))
			req := bus.Prompt("hi")
			req.Model = "asked-for"
			call := rig.Send(t, w.Bus.NewSession(nil), req)
			if c.reason == "" {
				rig.WantFailure(t, call, llm.CodeInvalidRequest, 1)
				return
			}
			outcome := rig.WantText(t, call, "rescued", len(c.script)+2)
			if source := outcome.Message.Source; source.Provider != "backup" || source.Model != "backup-model" || outcome.Route != "backup" {
				t.Errorf("source = %+v", source)
			}
			if first, second := w.Provider.Requests()[0].Model, backup.Requests()[0].Model; first != "asked-for" || second != "backup-model" {
				t.Errorf("models sent: %s, then %s", first, second)
			}
			if change := rig.DataOf[*events.Retry](rig.LogOf(t, call.Session()))[len(c.script)-1]; change.Fallback != "backup" || change.Provider != "main" || change.Reason != c.reason {
				t.Errorf("the switch = %+v", change)
			}
		})
	}
}

func TestAFailedCallKeepsEveryAttemptsFailure(t *testing.T) {
	t.Parallel()
	w := rig.Idle(t, "", mock.QuotaExceeded)
	w.StartWithBackup("fallback: [backup]", mock.Empty, mock.ServerError)
	outcome := rig.WantFailure(t, rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi")), llm.CodeServer, 3)
	var got []string
	for _, f := range outcome.Failures {
		got = append(got, fmt.Sprint(f.Attempt, " ", f.Route, " ", f.Failure.Code))
	}
	if got, want := strings.Join(got, ", "), "1 main QUOTA, 2 backup EMPTY_RESPONSE, 3 backup SERVER"; got != want {
		t.Errorf("failures = %s", got)
	}
}

func TestPresets(t *testing.T) {
	t.Parallel()
	withImage := bus.Request{Messages: []llm.Message{llm.User(llm.Text("see"), llm.Image("image/png", []byte("PIXELS")))}}
	start := func(t *testing.T, preset string, script ...mock.Step) (*rig.World, *bus.Call) {
		t.Parallel()
		w := rig.Idle(t, "retry: {preset: "+preset+"}", script...)
		w.Pipeline.Retrier.SkipWaits = true
		w.Start()
		return w, rig.Send(t, w.Bus.NewSession(nil), withImage)
	}
	t.Run("always", func(t *testing.T) {
		_, call := start(t, "always", mock.AuthError, mock.InvalidRequest, mock.RateLimit.WithRetryAfter(time.Hour), mock.MalformedJSON, mock.Say("at last"))
		rig.WantText(t, call, "at last", 5)
	})
	t.Run("grok-build caps rate limits", func(t *testing.T) {
		_, call := start(t, "grok-build", mock.RateLimit, mock.ServerError, mock.RateLimit)
		rig.WantFailure(t, call, llm.CodeRateLimit, 3)
	})
	t.Run("grok-build drops images once", func(t *testing.T) {
		w, call := start(t, "grok-build", mock.PayloadTooLarge, mock.PayloadTooLarge)
		rig.WantFailure(t, call, llm.CodeInvalidRequest, 2)
		sent, image := w.Provider.Requests(), []byte(withImage.Messages[0].Content[1].Data)
		if !bytes.Contains(sent[0].Body, image) || bytes.Contains(sent[1].Body, image) || rig.DataOf[*events.Attempt](rig.LogOf(t, call.Session()))[1].Changes.DroppedImages != 1 {
			t.Errorf("sent %s, then %s", sent[0].Body, sent[1].Body)
		}
	})
}

func TestAWaitSurvivesARestart(t *testing.T) {
	t.Parallel()
	const wait = 3 * time.Second
	w := rig.Running(t, "", mock.RateLimit.WithRetryAfter(wait), mock.Say("after"))
	call := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	if r := rig.Until(t, call, bus.Retrying).Retry; r.DelayMs != wait.Milliseconds() {
		t.Errorf("delayMs = %d, want the provider's", r.DelayMs)
	}
	w.Stop["retrier"]()
	w.Restart()
	w.Start("retrier")
	rig.WantText(t, call, "after", 2)
	if sent := w.Provider.Requests(); sent[1].Received.Sub(sent[0].Received) < wait {
		t.Errorf("the retry came after %s", sent[1].Received.Sub(sent[0].Received))
	}
}

// The waits are an hour long, so a new call that queued behind them would never end.
func TestWaitingRetriesDoNotHoldUpANewCall(t *testing.T) {
	t.Parallel()
	waiting := rig.Size(5000, 400)
	r := rig.New(t, topology.Storage{InMemory: true})
	throttled := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.RateLimit}, RepeatLast: true, RetryAfter: time.Hour, Keep: 1})
	healthy := mock.Start(t, mock.ServerError, mock.Say("prompt"))
	routes := rig.Routes(t, "defaultRoute: main\nroutes:\n"+rig.MockRoute("main", throttled, "retry: {preset: always}")+rig.MockRoute("other", healthy, rig.QuickRetries))
	j := r.Journal()
	r.Run(host.Pipeline{Journal: j, Caller: caller.Config{Routes: routes, SkipWaits: true}}, "retrier", "assembler", "caller") // so that each call gets to its own retry
	client := bus.On(j)

	var calls errgroup.Group
	calls.SetLimit(200)
	for range waiting {
		calls.Go(func() error {
			call, err := client.NewSession(nil).Send(t.Context(), bus.Prompt("hi"))
			if err != nil {
				return err
			}
			for u, err := range call.Updates(t.Context()) {
				if err != nil || u.Kind == bus.Retrying {
					return err
				}
			}
			return nil
		})
	}
	r.Must(calls.Wait())
	req := bus.Prompt("hi")
	req.Route = "other"
	rig.WantText(t, rig.Send(t, client.NewSession(nil), req), "prompt", 2)
}
