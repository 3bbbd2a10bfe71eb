package caller_test

import (
	"fmt"
	"math"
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

func TestSessionsSpreadByWeightAndStayWhenAMemberJoins(t *testing.T) {
	t.Parallel()
	const pool = "routes: {main: {dialect: anthropic, baseURL: 'http://127.0.0.1:1', pool: [{apiKeyEnv: A, weight: 3}, {apiKeyEnv: B}, {apiKeyEnv: SPARE, weight: 0}%s]}}"
	before, after := rig.Routes(t, fmt.Sprintf(pool, "")), rig.Routes(t, fmt.Sprintf(pool, ", {apiKeyEnv: C}"))
	counts := map[string]float64{}
	for i := range 4000 {
		s := &events.State{Header: &events.Header{ID: fmt.Sprint("s", i)}, Call: &events.Call{Request: &events.Request{}}}
		was, is := before.Plan(s).Attempt.Member, after.Plan(s).Attempt.Member
		if counts[was]++; is != was && is != "C" {
			t.Fatalf("session %d moved from %s to %s", i, was, is)
		}
		s.LastAnswer = events.AttemptRef{Route: "main", Member: "B"}
		if got := after.Plan(s).Attempt.Member; got != "B" {
			t.Fatalf("session %d left B for %s", i, got)
		}
	}
	if math.Abs(counts["A"]-3000) > 100 || counts["SPARE"] > 0 {
		t.Errorf("4,000 sessions went to %v", counts)
	}
}

// startPool runs a route whose member a takes every new session, and b stands in.
func startPool(t *testing.T, settings string, a, b []mock.Step) (*rig.World, *mock.Server) {
	w, second := rig.Idle(t, "", a...), mock.Start(t, b...)
	w.Pipeline.Caller.Routes = rig.Routes(t, fmt.Sprintf(
		"routes: {main: {dialect: anthropic, model: m, apiKeyEnv: KEY, pool: [{name: a, baseURL: %q}, {name: b, baseURL: %q, weight: 0}], %s}}", w.Provider.URL, second.URL, settings))
	w.Start()
	return w, second
}

// trailOf lists a session's attempts by member, and its retries by reason. The log must verify.
func trailOf(t *testing.T, s *bus.Session) string {
	var trail []string
	for _, e := range rig.LogOf(t, s) {
		switch d := e.Data.(type) {
		case *events.Attempt:
			trail = append(trail, d.Member)
		case *events.Retry:
			trail = append(trail, string(d.Reason))
		case *events.Failed:
			trail = append(trail, string(d.Failure.Code))
		}
	}
	var file strings.Builder
	if err := s.Export(rig.Context(t), &file); err != nil || strings.Contains(file.String(), rig.Key) {
		t.Errorf("the export holds the key, or failed: %v", err)
	}
	if report := events.Verify(events.ReadFile(strings.NewReader(file.String()))); len(report.Breaches) > 0 {
		t.Errorf("the log does not verify: %v", report.Breaches)
	}
	return strings.Join(trail, " ")
}

func TestAFailingMemberIsPassedOver(t *testing.T) {
	t.Parallel()
	steps := func(all ...mock.Step) []mock.Step { return all }
	throttled := mock.RateLimit.WithRetryAfter(time.Hour)
	for name, c := range map[string]struct {
		settings string
		a, b     []mock.Step
		want     string
	}{
		"throttled":      {"retry: {maxRetries: 0}", steps(throttled), steps(mock.Success), "a other-key b"},
		"down":           {"", steps(mock.ConnectionReset), steps(mock.Success), "a other-key b"},
		"silent":         {"firstChunkTimeout: 1s", steps(mock.KeepaliveOnly), steps(mock.Success), "a other-key b"},
		"all refused":    {"", steps(mock.AuthError), steps(mock.QuotaExceeded), "a other-key b QUOTA"},
		"bad request":    {"", steps(mock.InvalidRequest), nil, "a INVALID_REQUEST"},
		"cut off":        {rig.QuickRetries, steps(mock.PartialDisconnect), steps(mock.Success), "a backoff b"},
		"one refused":    {rig.QuickRetries, steps(mock.ServerError, mock.ServerError, mock.Success), steps(mock.AuthError), "a other-key b other-key a backoff a"},
		"the sooner one": {rig.QuickRetries, steps(mock.RateLimit.WithRetryAfter(time.Second), mock.Success), steps(throttled), "a other-key b retry-after a"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, second := startPool(t, c.settings, c.a, c.b)
			session := w.Bus.NewSession(nil)
			outcome, _ := session.Ask(rig.Context(t), bus.Prompt("hi"))
			got := trailOf(t, session)
			if name == "the sooner one" { // whose wait may be over already
				got = strings.Replace(got, "backoff", "retry-after", 1)
			}
			if requests := len(w.Provider.Requests()) + len(second.Requests()); got != c.want || requests != outcome.Attempts {
				t.Errorf("%s, in %d requests; want %s", got, requests, c.want)
			}
		})
	}
}

func TestEveryCallerAvoidsARefusedMemberAndStateStaysWithItsIssuer(t *testing.T) {
	t.Parallel()
	w, second := startPool(t, "cooldown: 1h", []mock.Step{mock.ReasoningSuccess, mock.AuthError}, []mock.Step{mock.Success, mock.Success})
	session := w.Bus.NewSession(nil)
	rig.Ask(t, session, "one")
	rig.Ask(t, session, "two")
	if private := w.Provider.Requests()[0].Private; !strings.Contains(string(w.Provider.Requests()[1].Body), private) || strings.Contains(string(second.Requests()[0].Body), private) {
		t.Error("a's private state must go back to a, and not to b")
	}
	w.Stop["caller"]()
	w.Start("caller")
	if got := rig.Ask(t, w.Bus.NewSession(nil), "three"); got.Member != "b" || got.Attempts != 1 {
		t.Errorf("another caller's call took %d attempts and ended on %s", got.Attempts, got.Member)
	}
}

func TestNoFirstChunkMovesToTheFallbackAtOnce(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	w := rig.Idle(t, "", mock.Say("begun in time").WithGate(gate), mock.KeepaliveOnly)
	w.StartWithBackup("firstChunkTimeout: 1s, fallback: [backup]", mock.Say("from the backup"))
	begun := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	rig.Until(t, begun, bus.Streamed)

	late := rig.Send(t, w.Bus.NewSession(nil), bus.Prompt("hi"))
	rig.WantText(t, late, "from the backup", 2)
	retries := rig.DataOf[*events.Retry](rig.LogOf(t, late.Session()))
	if r := retries[0]; r.Reason != retry.NoFirstChunk || r.DelayMs != 0 || r.Failure.Code != llm.CodeTimeout {
		t.Errorf("the retry is %+v", r)
	}
	close(gate)
	rig.WantText(t, begun, "begun in time", 1)
}
