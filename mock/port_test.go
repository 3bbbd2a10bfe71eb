package mock_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/llmbus/llmbus/mock"
)

// expect makes one request for each of wants, on one connection pool.
func expect(t *testing.T, c *http.Client, s *mock.Server, wants ...string) {
	t.Helper()
	for i, want := range wants {
		a := do(c, newRequest(t.Context(), s, mock.OpenAIChat, "m"))
		if want == "refused" && !refused(a.err) || want == "served" && (a.err != nil || a.status != http.StatusOK) {
			t.Fatalf("request %d: status %d, %v; want it %s", i+1, a.status, a.err, want)
		}
	}
}

func reopen(t *testing.T, s *mock.Server) {
	t.Helper()
	if err := s.Reopen(); err != nil {
		t.Fatal(err)
	}
}

func TestWatchedClientIsRefusedOnceForEachStep(t *testing.T) {
	s := mock.StartConfig(t, mock.Config{RefuseFor: time.Millisecond, Addr: "localhost:0"})
	ctx, c := s.Watch(t.Context()), newClient(t)
	s.Script("m", mock.ConnectionRefused, mock.Success, mock.ConnectionRefused, mock.ConnectionRefused, mock.Success)
	for i, want := range []bool{true, false, true, true, false} {
		if a := do(c, newRequest(ctx, s, mock.OpenAIChat, "m")); refused(a.err) != want || !want && a.status != http.StatusOK {
			t.Fatalf("request %d: status %d, %v; want refused %v", i+1, a.status, a.err, want)
		}
	}
}

func TestOfficialClientsRetryThroughARefusal(t *testing.T) {
	for _, read := range []reader{readChat, readAnthropic} {
		s := mock.Start(t, mock.ConnectionRefused, mock.Say("hello"))
		if got, err := read(s.Watch(t.Context()), newClient(t), s, 1); err != nil || got.Text != "hello" {
			t.Errorf("read %+v, %v", got, err)
		}
	}
}

func TestRefusalsOfTwoScriptsAddUp(t *testing.T) {
	s := mock.Start(t)
	ctx := s.Watch(t.Context())
	s.Script("a", mock.ConnectionRefused, mock.Success)
	s.Script("b", mock.ConnectionRefused)
	for i, want := range []bool{true, true, false} {
		if a := do(newClient(t), newRequest(ctx, s, mock.OpenAIChat, "a")); refused(a.err) != want {
			t.Fatalf("request %d: %v; want refused %v", i+1, a.err, want)
		}
	}
}

func TestARepeatedRefusalNeverEnds(t *testing.T) {
	s := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.ConnectionRefused}, RepeatLast: true, RefuseFor: time.Nanosecond})
	c := newClient(t)
	expect(t, c, s, "refused", "refused")
	reopen(t, s)
	if a := post(t, s, mock.OpenAIChat, "m"); a.err == nil {
		t.Errorf("after Reopen: %+v", a)
	}
	expect(t, c, s, "refused")
}

func TestReopenEndsAScriptedRefusal(t *testing.T) {
	s := mock.StartConfig(t, mock.Config{
		RefuseFor: time.Hour,
		Script:    []mock.Step{mock.ConnectionRefused, mock.Success, mock.ConnectionRefused, mock.Success},
	})
	c := newClient(t)
	expect(t, c, s, "refused", "refused")
	reopen(t, s)
	expect(t, c, s, "served", "refused")
	reopen(t, s)
	reopen(t, s)
	expect(t, c, s, "served")
	if n := len(s.Requests()); n != 2 {
		t.Errorf("the server saw %d requests, want 2", n)
	}
}

func TestRefuseForEndsByItself(t *testing.T) {
	const outage = 20 * time.Millisecond
	began := time.Now()
	s := mock.StartConfig(t, mock.Config{RefuseFor: outage, Script: []mock.Step{mock.ConnectionRefused, mock.ConnectionRefused, mock.Success}})
	a := post(t, s, mock.OpenAIChat, "m")
	for refused(a.err) && time.Since(began) < 30*time.Second {
		a = post(t, s, mock.OpenAIChat, "m")
	}
	if a.status != http.StatusOK || time.Since(began) < 2*outage {
		t.Errorf("got %+v after %v, want a reply after at least %v", a, time.Since(began), 2*outage)
	}
}

func TestRefuseCutsIdleConnectionsAndSparesRunningReplies(t *testing.T) {
	gate := make(chan struct{})
	s := mock.Start(t, mock.Success.WithGate(gate), mock.Success, mock.Success)
	running := make(chan answer)
	go func() { running <- post(t, s, mock.OpenAIChat, "m") }()
	if _, err := s.WaitFirstChunk(t.Context(), 1); err != nil {
		t.Fatal(err)
	}
	c := newClient(t)
	expect(t, c, s, "served")
	s.Refuse()
	if a := do(c, newRequest(t.Context(), s, mock.OpenAIChat, "m")); a.err == nil {
		t.Error("an idle connection was still served")
	}
	expect(t, c, s, "refused")
	close(gate)
	if a := <-running; a.err != nil {
		t.Errorf("the running reply ended in %v", a.err)
	}
	reopen(t, s)
	expect(t, c, s, "served")
	s.Close()
	if err := s.Reopen(); !errors.Is(err, mock.ErrClosed) {
		t.Errorf("Reopen after Close = %v", err)
	}
}
