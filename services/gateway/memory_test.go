package gateway_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/internal/rig"
	"github.com/llmbus/llmbus/mock"
	"github.com/llmbus/llmbus/pkg/bus"
	"github.com/llmbus/llmbus/pkg/llm"
	"github.com/llmbus/llmbus/services/gateway"
)

// tight leaves 2 MiB for uploads, and room for one large request and one large reply at a time.
var tight = gateway.Config{Memory: 64 << 20}

func TestLargeRequestsQueueAndNoUploaderStarvesThem(t *testing.T) {
	t.Parallel()
	const requests = 4
	s := start(t, tight, "", slices.Repeat([]mock.Step{mock.Success}, requests+1)...)
	for range 3 {
		s.dial(fmt.Sprint("Content-Length: ", llm.MaxRequestBytes), "")
	}
	large := turns(strings.Repeat("x", 2200<<10)) // more than all uploads together may hold
	const sentFirst = 100 << 10
	slow := s.dial(fmt.Sprint("Content-Length: ", len(large)), large[:sentFirst])

	var clients sync.WaitGroup
	for range requests {
		clients.Go(func() { s.chat(large).want(http.StatusOK) })
	}
	clients.Wait()

	_, err := slow.Write([]byte(large[sentFirst:]))
	s.Must(err)
	status, err := bufio.NewReader(slow).ReadString('\n')
	s.Must(err)
	wantIn(t, status, " 200 ")
	s.wantRequests(requests + 1)
}

func TestALargeReplyWaitsForAStalledReaderAndASmallOneDoesNot(t *testing.T) {
	t.Parallel()
	s := start(t, tight, "", mock.Step{Behaviour: "success", Text: strings.Repeat("x", 8<<20), DeltaSize: 1 << 16}, mock.Say("small"))
	stalled := s.dial(fmt.Sprintf("%s: k\r\nContent-Length: %d", keyHeader, len(hello)), hello)
	s.Must(stalled.(*net.TCPConn).SetReadBuffer(1 << 10))
	_, err := stalled.Read(make([]byte, 1))
	s.Must(err)

	answered := make(chan reply, 1)
	go func() { answered <- s.chat(hello, keyHeader, "k") }()
	s.chat(hello).want(http.StatusOK, "small")
	select {
	case <-answered:
		t.Fatal("a second large reply was in memory beside the first")
	case <-time.After(time.Second):
	}
	stalled.Close()
	if body := (<-answered).want(http.StatusOK); len(body) < 8<<20 {
		t.Errorf("the reply has %d bytes", len(body))
	}
}

func TestWaitingForARunWithLargeInputTakesNoMemoryFromReplies(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 2200<<10)
	s := start(t, tight, "")
	req := bus.Prompt(large)
	req.ID = "r"
	run, err := s.session("s").Start(s.ctx, "absent", req)
	s.Must(err)

	// This is how the gateway waits, in a process that has yet to read the session.
	waiter := s.Client()
	session, err := waiter.Session("s", nil)
	s.Must(err)
	joined, err := session.JoinRun(s.ctx, "r")
	s.Must(err)
	rig.JournalOf(waiter).Forget("s")
	replies := memory.NewLimiter(2 << 20)
	taken, err := replies.Acquire(s.ctx, len(large))
	s.Must(err)
	defer taken()
	var waiting sync.WaitGroup
	waiting.Go(func() {
		outcome, err := joined.Wait(journal.WithReservation(s.ctx, &memory.Reservation{Limiter: replies}))
		if outcome.Failure == nil || outcome.Failure.Code != llm.CodeAborted {
			t.Errorf("the wait ended in %v", err)
		}
	})
	s.Must(run.Cancel(s.ctx))
	waiting.Wait()
}
