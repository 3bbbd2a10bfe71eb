package mock_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llmbus/llmbus/mock"
)

// isErrno reports whether err is errno or, on Windows, the Winsock error of that meaning.
func isErrno(err error, errno, winsock syscall.Errno) bool {
	return errors.Is(err, errno) || runtime.GOOS == "windows" && errors.Is(err, winsock)
}

func refused(err error) bool { return isErrno(err, syscall.ECONNREFUSED, 10061) }

func TestHowEachCutLooksOnTheWire(t *testing.T) {
	clean := func(err error) bool { return err == nil }
	torn := func(err error) bool { return errors.Is(err, io.ErrUnexpectedEOF) }
	reset := func(err error) bool { return isErrno(err, syscall.ECONNRESET, 10054) }
	cases := []struct {
		step    mock.Step
		endsIn  func(error) bool
		hasBody bool
		status  int
		ending  mock.Ending
	}{
		{mock.ConnectionReset, reset, false, 0, mock.Dropped},
		{mock.StreamDisconnect, torn, false, 200, mock.Dropped},
		{mock.PartialDisconnect, torn, true, 200, mock.Dropped},
		{mock.EmptyBody, clean, false, 200, mock.Completed},
		{mock.StreamEOF, clean, true, 200, mock.Completed},
		{mock.PartialEOF, clean, true, 200, mock.Completed},
		{mock.InStreamError, clean, true, 200, mock.Completed},
	}
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		for _, c := range cases {
			s := mock.Start(t, c.step)
			a, r := post(t, s, d, "m"), ended(t, s, 1)
			if !c.endsIn(a.err) || (a.body != "") != c.hasBody || r.Status != c.status || r.Ending != c.ending {
				t.Errorf("%s: client got %+v; server says status %d, %s", c.step.Behaviour, a, r.Status, r.Ending)
			}
		}
	})
}

func TestMalformedBehavioursDamageOneEventOfAWholeReply(t *testing.T) {
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		s := mock.Start(t, mock.Success, mock.MalformedJSON, mock.MalformedEvent)
		whole := len(payloads(post(t, s, d, "m").body))
		for _, wantInvalid := range []int{1, 0} {
			events, invalid := payloads(post(t, s, d, "m").body), 0
			for _, data := range events {
				if data != "[DONE]" && !json.Valid([]byte(data)) {
					invalid++
				}
			}
			if len(events) != whole+1 || invalid != wantInvalid {
				t.Errorf("%d events, %d not JSON; want %d and %d", len(events), invalid, whole+1, wantInvalid)
			}
		}
	})
}

func TestEndlessBehavioursLastUntilOneSideLeaves(t *testing.T) {
	steps := []mock.Step{mock.NoHeaders, mock.Stall, mock.Stall.WithText("so far"), mock.KeepaliveOnly.WithPace(time.Millisecond), mock.Success.WithDelay(time.Hour)}
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		for i, step := range steps {
			for _, want := range []mock.Ending{mock.ClientHungUp, mock.ServerClosed} {
				s := mock.Start(t, step)
				ctx, hangUp := context.WithCancel(t.Context())
				got := make(chan answer)
				go func() { got <- do(newClient(t), newRequest(ctx, s, d, "m")) }()
				if r, err := s.WaitArrived(ctx, 1); err != nil || r.Ending != "" {
					t.Fatalf("step %d: on arrival %+v, %v", i, r, err)
				}
				if want == mock.ServerClosed {
					s.Close()
				} else {
					hangUp()
				}
				if a, r := <-got, ended(t, s, 1); a.err == nil || r.Ending != want {
					t.Errorf("step %d: client got %v; ending = %s, want %s", i, a.err, r.Ending, want)
				}
				hangUp()
			}
		}
	})
}

func TestKeepaliveOnlySendsNothingElse(t *testing.T) {
	want := byDialect(": keep-alive\n\n", ": keep-alive\n\n", "event: ping\ndata: {\"type\":\"ping\"}\n\n", ": keep-alive\r\n\r\n")
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		s := mock.StartConfig(t, mock.Config{Script: []mock.Step{mock.KeepaliveOnly}, Pace: time.Millisecond})
		resp, err := newClient(t).Do(newRequest(t.Context(), s, d, "m"))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		got, _ := io.ReadAll(io.LimitReader(resp.Body, int64(5*len(want[d]))))
		if string(got) != strings.Repeat(want[d], 5) {
			t.Errorf("read %q", got)
		}
	})
}

func TestSplitBytesPutsEachByteInItsOwnChunk(t *testing.T) {
	s := mock.Start(t, mock.SplitBytes)
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	r := newRequest(t.Context(), s, mock.OpenAIChat, "m")
	r.Close = true
	if err := r.Write(conn); err != nil {
		t.Fatal(err)
	}
	raw, _ := io.ReadAll(bufio.NewReader(conn))
	var want strings.Builder
	for _, b := range []byte("🦊") {
		fmt.Fprintf(&want, "1\r\n%s\r\n", []byte{b})
	}
	if !strings.Contains(string(raw), want.String()) {
		t.Errorf("the fox's bytes are not each in a chunk: %q", raw)
	}
}

func TestLongRepliesComeWholeInFewDeltas(t *testing.T) {
	long := strings.Repeat("wörd 世界🦊", 3<<20/16)
	for _, step := range []mock.Step{mock.Say(long), mock.Say(strings.ReplaceAll(long, " ", "")), mock.SplitBytes.WithText(long[:8000])} {
		s := mock.Start(t, step)
		var got strings.Builder
		for _, data := range payloads(post(t, s, mock.Anthropic, "m").body) {
			got.WriteString(decode[struct{ Delta struct{ Text string } }](data).Delta.Text)
		}
		if r := ended(t, s, 1); got.String() != step.Text || r.Deltas < 100 || r.Deltas > 4000 {
			t.Errorf("got %d of %d bytes, in %d deltas", got.Len(), len(step.Text), r.Deltas)
		}
	}
}

func TestPacing(t *testing.T) {
	const pace, delay = 5 * time.Millisecond, 20 * time.Millisecond
	step := mock.SlowSuccess.WithDelay(delay)
	step.DeltaSize = 2
	s := mock.StartConfig(t, mock.Config{Script: []mock.Step{step}, Text: "abcdefgh", Pace: pace})
	post(t, s, mock.OpenAIChat, "m")
	r := ended(t, s, 1)
	if r.Deltas != 4 || r.FirstChunk.Sub(r.Received) < delay+pace || r.Ended.Sub(r.FirstChunk) < 3*pace {
		t.Errorf("request = %+v, want 4 deltas, %v apart, after %v", r, pace, delay)
	}
}

func TestGateHoldsTheStreamAfterItsFirstDelta(t *testing.T) {
	gate := make(chan struct{})
	s := mock.Start(t, mock.Say("one two").WithGate(gate))
	got := make(chan answer)
	go func() { got <- post(t, s, mock.OpenAIChat, "m") }()
	if r, err := s.WaitFirstChunk(t.Context(), 1); err != nil || r.Deltas != 1 || r.FirstChunk.IsZero() {
		t.Errorf("at the gate: %+v, %v", r, err)
	}
	opened := time.Now()
	close(gate)
	if a, r := <-got, ended(t, s, 1); !strings.HasSuffix(a.body, "[DONE]\n\n") || r.Ended.Before(opened) {
		t.Errorf("got %q, ended %v before the gate opened", a.body, opened.Sub(r.Ended))
	}
}

func TestRetryAfterAndMessage(t *testing.T) {
	for _, c := range []struct {
		step            mock.Step
		seconds, millis string
	}{
		{mock.RateLimit, "1", ""},
		{mock.RateLimit.WithRetryAfter(time.Minute), "60", ""},
		{mock.RateLimit.WithRetryAfter(1500 * time.Millisecond), "", "1500"},
		{mock.RateLimit.WithRetryAfter(time.Microsecond), "", "1"},
		{mock.RateLimit.WithRetryAfter(0), "", ""},
		{mock.ServiceUnavailable, "", ""},
		{mock.ServiceUnavailable.WithRetryAfter(2 * time.Second), "2", ""},
	} {
		a := post(t, mock.Start(t, c.step.WithText("my own words")), mock.OpenAIChat, "m")
		if a.header.Get("Retry-After") != c.seconds || a.header.Get("Retry-After-Ms") != c.millis || !strings.Contains(a.body, `"message":"my own words"`) {
			t.Errorf("%+v: got %+v", c, a)
		}
	}
}

func TestWrongContentType(t *testing.T) {
	eachDialect(t, func(t *testing.T, d mock.Dialect) {
		s := mock.Start(t, mock.Success, mock.WrongContentType)
		for _, want := range []string{"text/event-stream", "application/json"} {
			if got := post(t, s, d, "m").header.Get("Content-Type"); !strings.HasPrefix(got, want) {
				t.Errorf("content type = %s, want %s", got, want)
			}
		}
	})
}

func BenchmarkThreeMegabyteReply(b *testing.B) {
	text := strings.Repeat("a word ", 3<<20/7)
	s := mock.StartConfig(b, mock.Config{Script: []mock.Step{mock.Say(text)}, RepeatLast: true, Keep: 1})
	defer http.DefaultClient.CloseIdleConnections()
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		if a := do(http.DefaultClient, newRequest(b.Context(), s, mock.OpenAIChat, "m")); a.err != nil {
			b.Fatal(a.err)
		}
	}
}
