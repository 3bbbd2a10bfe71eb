package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tmaxmax/go-sse"

	"github.com/llmbus/llmbus/internal/host"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/services/gateway"
	"github.com/llmbus/llmbus/services/recorder"
)

// linesIn returns the data of a stream's events as lines, and checks that each id is its seq.
func linesIn(t *testing.T, stream string) (lines string) {
	t.Helper()
	for e, err := range sse.Read(strings.NewReader(stream), nil) {
		if err != nil {
			t.Fatal(err)
		}
		if e.LastEventID != "-1" {
			wantIn(t, e.Data, `"seq":`+e.LastEventID+",")
		}
		lines += e.Data + "\n"
	}
	return lines
}

func TestEventsResumeAtEverySeq(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", mock.PartialEOF, mock.Success, mock.Success)
	s.chat(hello, sessionHeader, "parent").want(http.StatusOK)
	_, err := s.session("parent").Fork(s.ctx, bus.ForkOptions{ID: "child"})
	s.Must(err)
	s.chat(turns("hi", mock.DefaultText, "more"), sessionHeader, "child").want(http.StatusOK)

	const path = "/v1/sessions/child/events?follow=false"
	file := strings.SplitAfter(s.file("child"), "\n")
	for i := range len(file) - 1 {
		last := ""
		if i > 0 {
			last = fmt.Sprint(i - 2)
		}
		got := linesIn(t, s.do(http.MethodGet, path, "", "Last-Event-ID", last).want(http.StatusOK))
		if diff := cmp.Diff(strings.Join(file[i:], ""), got); diff != "" {
			t.Fatalf("after %q (-file +stream):\n%s", last, diff)
		}
	}
	s.do(http.MethodGet, path+fmt.Sprint("&after=", len(file)), "").want(http.StatusNoContent)
}

func TestEventsFollowLiveAcrossAReconnect(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	s := start(t, gateway.Config{KeepAlive: time.Millisecond}, "", mock.Say("first second").WithGate(gate))
	s.chat(helloLive, sessionHeader, "s").until("first")
	feed := s.do(http.MethodGet, "/v1/sessions/s/events", "")
	before := feed.until("text-delta") + feed.until("\n")
	// A blank line after a keep-alive would be an event with an id and no data.
	wantNotIn(t, feed.until("keep-alive")+feed.until("keep-alive"), "\n\n")
	feed.Body.Close()

	last, _, _ := strings.Cut(before[strings.LastIndex(before, "id: ")+len("id: "):], "\n")
	feed = s.withGateway(gateway.Config{}).do(http.MethodGet, "/v1/sessions/s/events", "", "Last-Event-ID", last)
	close(gate)
	after := feed.until("assistant/message") + feed.until("\n")
	if diff := cmp.Diff(s.file("s"), linesIn(t, before+after)); diff != "" {
		t.Errorf("(-file +stream):\n%s", diff)
	}
}

func TestPrunedAndDeletedSessions(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "", toolLoop[0], mock.Success, mock.Success)
	s.Run(host.Pipeline{Recorder: recorder.Config{Dir: t.TempDir()}}, "recorder")
	noter := &sessionNoter{RoundTripper: s.http.Transport}
	s.http.Transport = noter
	client := s.sdk(sdkConfig{name: "openai-go", route: "anthropic", thinking: true}).(*openAI) // which cannot carry a signature
	client.say("weather?")
	client.answer(mustAsk(t, client).Calls[0], "sunny")
	session, signature, asked := noter.sessions[0], s.sent().Private, client.params
	file, path := s.file(session), "/v1/sessions/"+session+"/events"

	feed := s.do(http.MethodGet, path, "")
	for pruned := 0; pruned == 0; {
		report, err := s.bus.Prune(s.ctx, 0)
		s.Must(err)
		pruned = report.Pruned
	}
	for _, r := range []reply{feed, s.do(http.MethodGet, path, "")} {
		if diff := cmp.Diff(file, linesIn(t, r.want(http.StatusOK))); diff != "" {
			t.Errorf("(-file +stream):\n%s", diff)
		}
	}
	s.do(http.MethodGet, path, "", "Last-Event-ID", "1000").want(http.StatusNoContent)
	s.chat(hello, sessionHeader, session).want(http.StatusGone, "fork it")
	mustAsk(t, client)

	_, err := s.session(session).Delete(s.ctx)
	s.Must(err)
	s.do(http.MethodGet, path, "").want(http.StatusNotFound)
	client.params = asked
	mustAsk(t, client)
	wantNotIn(t, string(s.sent().Body), signature)
}

func TestEventsRefusals(t *testing.T) {
	t.Parallel()
	s := start(t, gateway.Config{}, "")
	s.do(http.MethodGet, "/v1/sessions/none/events", "").want(http.StatusNotFound, "none")
	s.do(http.MethodGet, "/v1/sessions/*/events", "").want(http.StatusBadRequest, "bad session id")
	s.do(http.MethodGet, "/v1/sessions/s/events", "", "Last-Event-ID", "x").want(http.StatusBadRequest, "Last-Event-ID")
	s.do(http.MethodGet, "/v1/sessions/s/events?follow=maybe", "").want(http.StatusBadRequest, "follow")
}
