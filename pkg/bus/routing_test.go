package bus_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/events"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/pkg/retry"
)

// withBackup adds a second route to a world, and starts it.
func withBackup(t *testing.T, w *world, mainSettings string, script ...mock.Step) *mock.Server {
	t.Helper()
	backup := mock.Start(t, script...)
	w.pipeline.Caller.Routes = rig.Routes(t, "defaultRoute: main\nroutes:\n"+route("main", w.provider, mainSettings)+route("backup", backup, "retry: {maxRetries: 1}"))
	w.pipeline.Retrier.SkipWaits = true
	w.start()
	return backup
}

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
			w := idle(t, "", c.script...)
			backup := withBackup(t, w, "fallback: [backup]", mock.ServerError, mock.Say("rescued"))
			req := bus.Prompt("hi")
			req.Model = "asked-for"
			call := send(t, w.client.NewSession(nil), req)
			if c.reason == "" {
				wantFailure(t, call, llm.CodeInvalidRequest, 1)
				return
			}
			outcome := wantText(t, call, "rescued", len(c.script)+2)
			if source := outcome.Message.Source; source.Provider != "backup" || source.Model != "backup-model" || outcome.Route != "backup" {
				t.Errorf("source = %+v", source)
			}
			if first, second := w.provider.Requests()[0].Model, backup.Requests()[0].Model; first != "asked-for" || second != "backup-model" {
				t.Errorf("models sent: %s, then %s", first, second)
			}
			if change := dataOf[*events.Retry](logOf(t, call.Session()))[len(c.script)-1]; change.Fallback != "backup" || change.Provider != "main" || change.Reason != c.reason {
				t.Errorf("the switch = %+v", change)
			}
		})
	}
}

func TestAFailedCallKeepsEveryAttemptsFailure(t *testing.T) {
	t.Parallel()
	w := idle(t, "", mock.QuotaExceeded)
	withBackup(t, w, "fallback: [backup]", mock.Empty, mock.ServerError)
	outcome := wantFailure(t, send(t, w.client.NewSession(nil), bus.Prompt("hi")), llm.CodeServer, 3)
	var got []string
	for _, f := range outcome.Failures {
		got = append(got, fmt.Sprint(f.Attempt, " ", f.Route, " ", f.Failure.Code))
	}
	if got, want := strings.Join(got, ", "), "1 main QUOTA, 2 backup EMPTY_RESPONSE, 3 backup SERVER"; got != want {
		t.Errorf("failures = %s", got)
	}
}

func TestACooldownReachesEveryCaller(t *testing.T) {
	t.Parallel()
	w := idle(t, "", mock.RateLimit)
	withBackup(t, w, "fallback: [backup], cooldown: 1h, retry: {maxRetries: 0}", mock.Say("one"), mock.Say("two"))
	wantText(t, send(t, w.client.NewSession(nil), bus.Prompt("hi")), "one", 2)
	w.stop["caller"]()
	w.start("caller")
	call := send(t, w.client.NewSession(nil), bus.Prompt("hi"))
	wantText(t, call, "two", 1)
	if retries := dataOf[*events.Retry](logOf(t, call.Session())); len(retries) != 1 || retries[0].Reason != retry.Cooldown || len(w.provider.Requests()) != 1 {
		t.Errorf("retries = %+v after %d requests to the cooling route", retries, len(w.provider.Requests()))
	}
}

func TestAStalledRouteHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := idle(t, "", mock.Say("the first").WithGate(gate), mock.Say("the next"))
	withBackup(t, w, "maxConcurrent: 1", mock.Say("free"))
	first := send(t, w.client.NewSession(nil), bus.Prompt("1"))
	until(t, first, bus.Streamed)
	behind, cancelled := send(t, w.client.NewSession(nil), bus.Prompt("2")), send(t, w.client.NewSession(nil), bus.Prompt("3"))
	other := bus.Prompt("4")
	other.Route = "backup"
	wantText(t, send(t, w.client.NewSession(nil), other), "free", 1)
	w.Must(cancelled.Cancel(rig.Context(t)))
	wantFailure(t, cancelled, llm.CodeAborted, 0)
	if n := len(w.provider.Requests()); n != 1 {
		t.Errorf("%d requests at once on a route that allows one", n)
	}
	close(gate)
	wantText(t, behind, "the next", 1)
}

func TestPresets(t *testing.T) {
	t.Parallel()
	withImage := bus.Request{Messages: []llm.Message{llm.User(llm.Text("see"), llm.Image("image/png", []byte("PIXELS")))}}
	start := func(t *testing.T, preset string, script ...mock.Step) (*world, *bus.Call) {
		t.Parallel()
		w := idle(t, "retry: {preset: "+preset+"}", script...)
		w.pipeline.Retrier.SkipWaits = true
		w.start()
		return w, send(t, w.client.NewSession(nil), withImage)
	}
	t.Run("always", func(t *testing.T) {
		_, call := start(t, "always", mock.AuthError, mock.InvalidRequest, mock.RateLimit.WithRetryAfter(time.Hour), mock.MalformedJSON, mock.Say("at last"))
		wantText(t, call, "at last", 5)
	})
	t.Run("grok-build caps rate limits", func(t *testing.T) {
		_, call := start(t, "grok-build", mock.RateLimit, mock.ServerError, mock.RateLimit)
		wantFailure(t, call, llm.CodeRateLimit, 3)
	})
	t.Run("grok-build drops images once", func(t *testing.T) {
		w, call := start(t, "grok-build", mock.PayloadTooLarge, mock.PayloadTooLarge)
		wantFailure(t, call, llm.CodeInvalidRequest, 2)
		sent, image := w.provider.Requests(), []byte(withImage.Messages[0].Content[1].Data)
		if !bytes.Contains(sent[0].Body, image) || bytes.Contains(sent[1].Body, image) || dataOf[*events.Attempt](logOf(t, call.Session()))[1].Changes.DroppedImages != 1 {
			t.Errorf("sent %s, then %s", sent[0].Body, sent[1].Body)
		}
	})
}

func TestPrivateStateGoesOnlyToItsIssuer(t *testing.T) {
	t.Parallel()
	w := idle(t, "")
	yaml, providers := "routes:\n", map[string]*mock.Server{}
	for _, dialect := range dialects {
		for _, name := range []string{string(dialect), string(dialect) + "-twin"} {
			providers[name] = mock.Start(t)
			yaml += dialectRoute(name, dialect, providers[name], "")
		}
	}
	w.pipeline.Caller.Routes = rig.Routes(t, yaml)
	w.start()
	for _, dialect := range dialects {
		issuer := string(dialect)
		for next, provider := range providers {
			providers[issuer].Script("", mock.ReasonThenCallTool("t", `{"a":1}`))
			provider.Script("", mock.Say("done"))
			session, req := w.client.NewSession(nil), bus.Prompt("go")
			req.Route, req.Tools = issuer, []llm.Tool{{Name: "t", Parameters: []byte(`{"type":"object"}`)}}
			outcome, err := session.Ask(rig.Context(t), req)
			w.Must(err)
			issued := providers[issuer].Requests()
			private := issued[len(issued)-1].Private

			req.Route, req.Messages = next, []llm.Message{llm.ToolResult(outcome.Message.ToolCalls()[0].ID, llm.Text("42"))}
			wantText(t, send(t, session, req), "done", 1)
			sent := provider.Requests()
			stripped := dataOf[*events.Attempt](logOf(t, session))[1].Changes.StrippedReplayState
			if got := bytes.Contains(sent[len(sent)-1].Body, []byte(private)); got != (next == issuer) || (stripped == 0) != (next == issuer) {
				t.Errorf("%s then %s: state sent = %v, and llm/attempt says %d stripped", issuer, next, got, stripped)
			}
		}
	}
}
