package mock_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/llmbus/llmbus/mock"
)

func send(t *testing.T, method, url, body string) answer {
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("Authorization", "Bearer secret-header")
	return do(newClient(t), r)
}

func TestPathChoosesTheDialectUnderAnyPrefix(t *testing.T) {
	s := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Success}, RepeatLast: true})
	n := 0
	for _, prefix := range []string{"", "/v1", "/v1beta", "/openai/deployments/x"} {
		for d, path := range byDialect("/chat/completions", "/responses", "/messages", "/models/a/b:1:streamGenerateContent?alt=sse") {
			a := send(t, http.MethodPost, s.URL+prefix+path, `{"model":"a/b:1","stream":true}`)
			n++
			if r := ended(t, s, n); a.status != http.StatusOK || r.Dialect != d || r.Model != "a/b:1" {
				t.Errorf("%s: status %d, request %+v", prefix+path, a.status, r)
			}
			if d == mock.OpenAIChat && strings.Contains(a.body, "usage") {
				t.Error("usage was sent without stream_options.include_usage")
			}
		}
	}
}

func TestUnreadableRequestsSpendNothing(t *testing.T) {
	s := mock.Start(t, mock.Success)
	for i, c := range []struct {
		method, path, body string
		status             int
		says               string
	}{
		{"POST", "/v1/moderations", "{}", 404, "unknown path"},
		{"GET", "/v1/messages", "", 405, "POST"},
		{"POST", "/v1/responses", "{", 400, "JSON"},
		{"POST", "/v1/chat/completions", `{"model":"m"}`, 400, "stream"},
		{"POST", "/models/m:generateContent?alt=sse", "{}", 400, "streamGenerateContent"},
		{"POST", "/models/m:streamGenerateContent", "{}", 400, "alt=sse"},
	} {
		a, r := send(t, c.method, s.URL+c.path, c.body), ended(t, s, i+1)
		if a.status != c.status || !strings.Contains(a.body, c.says) || !strings.Contains(r.Error, c.says) || r.Behaviour != "" {
			t.Errorf("%+v: got %+v, request %+v", c, a, r)
		}
	}
	if a := send(t, http.MethodGet, s.URL+"/healthz", ""); a.status != http.StatusOK || len(s.Requests()) != 6 {
		t.Errorf("health check: %+v, with %d requests on record", a, len(s.Requests()))
	}
	expect(t, newClient(t), s, "served")
}

func TestSpentScriptAndUnknownStepAreLoud(t *testing.T) {
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		s := mock.Start(t, mock.Success)
		s.Script("m", mock.Step{Behaviour: "triumph"})
		for _, says := range []string{"unknown behaviour", "script is spent"} {
			a := post(t, s, d, "m")
			message := decode[struct{ Error struct{ Message string } }](a.body).Error.Message
			if a.status != http.StatusBadRequest || a.header.Get("X-Should-Retry") != "false" || !strings.Contains(message, says) {
				t.Errorf("got %+v, want a 400 that says %s", a, says)
			}
		}
	})
}

func TestParallelClientsKeepTheirOwnScripts(t *testing.T) {
	reported := 0 // unguarded, since calls never overlap
	s := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Say("shared")}, OnRequest: func(mock.Request) { reported++ }})
	var clients sync.WaitGroup
	for i := range 16 {
		model := fmt.Sprint("model", i)
		s.Script(model, mock.ServerError, mock.Say("for-"+model))
		clients.Go(func() {
			d := allDialects[i%4]
			if a, b := post(t, s, d, model), post(t, s, d, model); a.status != 500 || !strings.Contains(b.body, `"for-`+model+`"`) {
				t.Errorf("%s got %d, then %q", model, a.status, b.body)
			}
		})
	}
	clients.Wait()
	if a := post(t, s, mock.Gemini, "other"); !strings.Contains(a.body, "shared") {
		t.Errorf("a model with no script got %q", a.body)
	}
	s.Close()
	for i, r := range s.Requests() {
		if r.Number != i+1 || r.Ending == "" {
			t.Errorf("request %d = %+v", i+1, r)
		}
	}
	if reported != 33 {
		t.Errorf("%d requests were reported, want 33", reported)
	}
}

func TestRequestKeepsSecretsOutOfItsJSON(t *testing.T) {
	s := mock.Start(t, mock.Say("secret-reply").WithReasoning("secret-thought"))
	const body = `{"contents":"secret-prompt"}`
	send(t, http.MethodPost, s.URL+"/models/m:streamGenerateContent?alt=sse&key=secret-query", body)
	r := ended(t, s, 1)
	if string(r.Body) != body || r.Header.Get("Authorization") != "Bearer secret-header" {
		t.Errorf("request = %+v", r)
	}
	line, err := json.Marshal(r)
	if err != nil || strings.Contains(string(line), "secret") || !strings.Contains(string(line), `"behaviour":"success"`) {
		t.Errorf("JSON = %s, %v", line, err)
	}
}

func TestKeepForgetsOldRequests(t *testing.T) {
	gate := make(chan struct{})
	s := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.Success.WithGate(gate), mock.Success}, RepeatLast: true, Keep: 2})
	first := make(chan answer)
	go func() { first <- post(t, s, mock.OpenAIChat, "m") }()
	if _, err := s.WaitArrived(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	expect(t, newClient(t), s, "served", "served", "served")
	close(gate) // ends a request that is already forgotten
	<-first
	s.Close()
	if kept := s.Requests(); len(kept) != 2 || kept[0].Number != 3 || kept[1].Number != 4 {
		t.Errorf("kept %+v, want requests 3 and 4", kept)
	}
	for n, says := range map[int]string{0: "from 1", 2: "latest 2", 5: "closed"} {
		if _, err := s.WaitEnded(t.Context(), n); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("wait for %d = %v, want it to say %s", n, err, says)
		}
	}
}

func TestWaitEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := mock.Start(t).WaitArrived(ctx, 1); !errors.Is(err, context.Canceled) {
		t.Errorf("err = %v", err)
	}
}

// fatalRecorder is a test that notes a fatal error and carries on.
type fatalRecorder struct {
	mock.TB
	fatal string
}

func (r *fatalRecorder) Fatalf(format string, args ...any) { r.fatal = fmt.Sprintf(format, args...) }

func TestBadConfigurationNamesItsCause(t *testing.T) {
	taken := strings.TrimPrefix(mock.Start(t).URL, "http://")
	for says, c := range map[string]mock.Config{
		`step 2: unknown behaviour ""`: {Script: []mock.Step{mock.Success, {}}},
		"at least one":                 {Weights: mock.Weights{}},
		"success=NaN":                  {Weights: mock.Weights{"success": math.NaN()}},
		"Keep (-1)":                    {Keep: -1},
		taken:                          {Addr: taken},
	} {
		test := &fatalRecorder{TB: t}
		if mock.StartConfig(test, c); !strings.Contains(test.fatal, says) {
			t.Errorf("error = %q, want it to say %s", test.fatal, says)
		}
	}
}

func TestRandomReplaysFromTheSeedItReports(t *testing.T) {
	draws := func(seed uint64, others int) (uint64, string) {
		s := mock.StartConfig(t, mock.Config{
			Script: []mock.Step{mock.Random}, RepeatLast: true, Seed: seed,
			Weights: mock.Weights{"empty": 1, "server_error": 1, "connection_reset": 1},
		})
		s.Script("other", mock.Random)
		var drawn []mock.Behaviour
		for range 40 {
			for range others {
				post(t, s, mock.OpenAIChat, "other")
			}
			post(t, s, mock.OpenAIChat, "m")
		}
		for _, r := range s.Requests() {
			if r.Model == "m" && r.Random {
				drawn = append(drawn, r.Behaviour)
			}
		}
		return s.Seed(), fmt.Sprint(drawn)
	}
	seed, first := draws(0, 0)
	if _, again := draws(seed, 1); again != first {
		t.Errorf("seed %d drew %s, then %s", seed, first, again)
	}
	if _, other := draws(seed+1, 0); other == first {
		t.Errorf("seeds %d and %d both drew %s", seed, seed+1, first)
	}
}
