package control

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/goccy/go-json"
	"github.com/nats-io/nats.go"

	"github.com/llmbus/llmbus/internal/journal"
	"github.com/llmbus/llmbus/internal/memory"
	"github.com/llmbus/llmbus/pkg/llm"
)

// Counting tokens needs a route's key, so a caller does it. It is no call, and nothing of it is stored.
// A request may be larger than a message: the caller then asks for each further part, by replying with a request of its own.

const (
	// countTimeout is how long a client waits for a provider's count.
	countTimeout   = 20 * time.Second
	countPartBytes = 256 << 10
	// headerLength gives the bytes of the whole request.
	headerLength = "Llmbus-Length"
)

type countReply struct {
	Count   llm.TokenCount `json:"count"`
	Failure *llm.Failure   `json:"failure,omitempty"`
}

func countSubject(j *journal.Journal, route string) string {
	return j.Names().Control("count." + route)
}

// CountTokens asks a route's provider for the size of a request. Its error is a *llm.Failure
// if the provider gave none, and nats.ErrNoResponders if no caller can count on that route.
func CountTokens(ctx context.Context, j *journal.Journal, route string, req llm.Request) (llm.TokenCount, error) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	rest, err := json.MarshalWithOption(req, json.DisableHTMLEscape())
	if err != nil {
		return llm.TokenCount{}, err
	}
	msg := &nats.Msg{Subject: countSubject(j, route), Header: nats.Header{headerLength: {strconv.Itoa(len(rest))}}}
	for {
		size := min(len(rest), countPartBytes, int(j.Conn().MaxPayload()/2))
		msg.Data, rest = rest[:size], rest[size:]
		answer, err := j.Conn().RequestMsgWithContext(ctx, msg)
		if err != nil {
			return llm.TokenCount{}, err
		}
		if answer.Reply != "" {
			msg = &nats.Msg{Subject: answer.Reply}
			continue
		}
		var reply countReply
		if err := json.Unmarshal(answer.Data, &reply); err != nil || reply.Failure == nil {
			return reply.Count, err
		}
		return reply.Count, reply.Failure
	}
}

// ServeCounts answers CountTokens for a route until stop is called. The callers that have the route share the work.
func ServeCounts(ctx context.Context, j *journal.Journal, route string, limiter *memory.Limiter, counter llm.TokenCounter) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	requests := make(chan *nats.Msg, maxWaitingCounts)
	sub, err := j.Conn().ChanQueueSubscribe(countSubject(j, route), string(Caller), requests)
	if err != nil {
		cancel()
		return nil, err
	}
	running.Go(func() {
		for {
			select {
			case msg := <-requests:
				running.Go(func() { answerCount(ctx, j, limiter, counter, msg) })
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		_ = sub.Unsubscribe()
		cancel()
		running.Wait()
	}, nil
}

// maxWaitingCounts is only for a burst: each request is taken up at once.
const maxWaitingCounts = 1024

func answerCount(ctx context.Context, j *journal.Journal, limiter *memory.Limiter, counter llm.TokenCounter, msg *nats.Msg) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	reserved := memory.Reservation{Limiter: limiter}
	defer reserved.Release()
	var reply countReply
	req, last, err := receiveCount(ctx, j, &reserved, msg)
	if err != nil {
		reply.Failure = llm.Failf(llm.CodeTransport, "the caller did not get the request: %v", err)
	} else {
		reply.Count, reply.Failure = counter.CountTokens(ctx, req)
	}
	body, _ := json.Marshal(reply)         // its JSON is valid
	_ = j.Conn().Publish(last.Reply, body) // the asker gives up by itself
}

// receiveCount returns a whole request, and the last message of it that came.
func receiveCount(ctx context.Context, j *journal.Journal, reserved *memory.Reservation, msg *nats.Msg) (req llm.Request, last *nats.Msg, err error) {
	length, err := strconv.Atoi(msg.Header.Get(headerLength))
	if err != nil || length > 2*llm.MaxRequestBytes {
		return req, msg, fmt.Errorf("%s is missing or too large", headerLength)
	}
	if err := reserved.Reserve(ctx, length); err != nil {
		return req, msg, err
	}
	body := msg.Data
	for len(body) < length {
		next, err := j.Conn().RequestWithContext(ctx, msg.Reply, nil)
		if err != nil {
			return req, msg, err
		}
		if len(next.Data) == 0 {
			return req, next, errors.New("it is shorter than it says")
		}
		msg, body = next, append(body, next.Data...)
	}
	err = json.Unmarshal(body, &req)
	return req, msg, err
}
