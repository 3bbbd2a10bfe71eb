package llm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/llmbus/llmbus/pkg/llm"
)

// holding sends the stream, then keeps the response open until the client leaves.
func holding(stream string, left chan<- struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		send(w, stream)
		<-r.Context().Done()
		if left != nil {
			close(left)
		}
	}
}

func dropping(stream string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		send(w, stream)
		panic(http.ErrAbortHandler)
	}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	p := serve(t, chat, refusing(308, "", "Location", "/elsewhere?session=private"))
	failure := p.ask(t, hello).wantFailure(t, llm.CodeInvalidRequest, `"/elsewhere"`, "baseURL")
	equal(t, "status", failure.Status, 308)
	equal(t, "requests", p.count(), 1)
}

// net/http would resend this request: it went down a reused connection, and has an idempotency key.
func TestRequestOnADyingConnectionIsNotResent(t *testing.T) {
	var served atomic.Int32
	p := serve(t, chat, func(w http.ResponseWriter, _ *http.Request) {
		if served.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, chat.say("hi")+chat.finish())
	}, func(e *llm.Endpoint) { e.Headers = map[string]string{"Idempotency-Key": "same"} })
	idle := make(chan struct{}, 1)
	traced := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{PutIdleConn: func(error) { idle <- struct{}{} }})
	collect(traced, t, p, hello).wantText(t, "hi")
	<-idle
	p.ask(t, hello).wantFailure(t, llm.CodeTransport)
	equal(t, "requests", p.count(), 2)
}

// Every resend of net/http's, in HTTP/1 and HTTP/2 alike, needs GetBody.
func TestRequestCannotBeRewound(t *testing.T) {
	if chat.sendTo(t, nowhere, hello).GetBody != nil {
		t.Error("the request has GetBody")
	}
}

func TestHTTP2(t *testing.T) {
	var served atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if served.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
		send(w, chat.say(r.Proto)+chat.finish())
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	adapter := chat.open(t, llm.Endpoint{BaseURL: server.URL})
	adapter.Transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	collect(t.Context(), t, adapter, hello).wantText(t, "HTTP/2.0")
	collect(t.Context(), t, adapter, hello).wantFailure(t, llm.CodeTransport)
	equal(t, "requests", served.Load(), 2)
}

func TestConnectionsAreReused(t *testing.T) {
	const streams, rounds = 150, 3
	var arrived sync.WaitGroup
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		arrived.Done()
		arrived.Wait()
		send(w, chat.say("hi")+chat.finish()) // the end of the body follows in a later write
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	adapter := chat.open(t, llm.Endpoint{BaseURL: server.URL})
	adapter.DrainTime = time.Minute // however loaded the machine is
	idle := make(chan struct{}, streams)
	traced := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{PutIdleConn: func(error) { idle <- struct{}{} }})
	for range rounds {
		arrived.Add(streams)
		var calls sync.WaitGroup
		for range streams {
			calls.Go(func() {
				ctx, cancel := context.WithCancel(traced)
				defer cancel()
				for c := range adapter.Stream(ctx, hello) {
					if c.Type == llm.ChunkFinish {
						cancel()
						break
					}
				}
			})
		}
		calls.Wait()
		for range streams {
			select {
			case <-idle:
			case <-time.After(10 * time.Second):
				t.Fatal("a connection never came back to the pool")
			}
		}
	}
	equal(t, "connections", connections.Load(), streams)
}

func TestServerThatKeepsTheBodyOpenHoldsNothingUp(t *testing.T) {
	before := goleak.IgnoreCurrent()
	left := make(chan struct{})
	server := httptest.NewServer(holding(chat.say("hi")+chat.finish(), left))
	adapter := chat.open(t, llm.Endpoint{BaseURL: server.URL})
	collect(t.Context(), t, adapter, hello).wantText(t, "hi")
	adapter.CloseIdleConnections()
	<-left
	server.Close()
	goleak.VerifyNone(t, before)
}

func TestLeavingTheLoopHangsUp(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		left := make(chan struct{})
		for range serve(t, d, holding(d.say("a"), left)).Stream(t.Context(), hello) {
			break
		}
		<-left
	})
}

func TestEndOfContext(t *testing.T) {
	full := &llm.Failure{Code: llm.CodeStorageFull, Message: "full"}
	eachDialect(t, func(t *testing.T, d dialect) {
		for cause, want := range map[error]llm.Finish{
			errors.New("any"):            {Kind: llm.FinishAborted, Failure: llm.Failf(llm.CodeAborted, "the call was cancelled")},
			fmt.Errorf("ours: %w", full): {Kind: llm.FinishError, Failure: full},
		} {
			// The second stream has all arrived, and still must not succeed.
			for _, stream := range []string{d.say("a"), d.say("a", "b") + d.finish()} {
				ctx, cancel := context.WithCancelCause(t.Context())
				var last llm.Chunk
				for last = range serve(t, d, holding(stream, nil)).Stream(ctx, hello) {
					cancel(cause)
				}
				equal(t, "finish", *last.Reason, want)
				cancel(nil)
			}
		}
	})

	p := serve(t, chat, holding("", nil))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	collect(ctx, t, p, hello).wantFailure(t, llm.CodeDeadline)

	unused := chat.answering(t, nowhere, "")
	equal(t, "finish", collect(ctx, t, unused, hello).Finish.Kind, llm.FinishAborted)
	equal(t, "requests after the deadline", unused.count(), 0)
}

func TestSlowConsumerIsNotASilentProvider(t *testing.T) {
	t.Parallel()
	const idle = 500 * time.Millisecond
	resumed := make(chan struct{})
	p := serve(t, chat, func(w http.ResponseWriter, _ *http.Request) {
		send(w, chat.say("a"))
		<-resumed
		send(w, chat.finish())
	}, timeouts(idle, 0))
	var last llm.Chunk
	for last = range p.Stream(t.Context(), hello) {
		if last.Type == llm.ChunkBlockStart {
			time.Sleep(idle + idle/5)
			close(resumed)
		}
	}
	equal(t, "finish", *last.Reason, llm.Finish{Kind: llm.FinishStop})
}

func TestUsageAndRequestIDComeWithAFailure(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		got := serve(t, d, refusing(200, events(d.usage)+d.say("a")+d.fail(`{"message":"broke"}`), "Request-Id", "req_1")).ask(t, hello)
		equal(t, "request id", got.wantFailure(t, llm.CodeServer, "broke").RequestID, "req_1")
		equal(t, "usage", got.Usage, &llm.Usage{InputTokens: 7})
	})
}

func TestBrokenConnection(t *testing.T) {
	eachDialect(t, func(t *testing.T, d dialect) {
		cutEvent := d.say("more")[:20]
		serve(t, d, dropping(d.say("a")+cutEvent)).ask(t, hello).wantFailure(t, llm.CodeTransport)
		over(t, d, d.say("a")+cutEvent).wantFailure(t, llm.CodeTransport)

		// A finish reason settles it, except that Gemini may carry on after one.
		for _, handler := range []http.HandlerFunc{dropping(d.say("a") + events(d.stop)), streamOf(d.say("a") + events(d.stop) + cutEvent)} {
			if got := serve(t, d, handler).ask(t, hello); d.name == llm.Gemini {
				got.wantFailure(t, llm.CodeTransport)
			} else {
				got.wantText(t, "a")
			}
		}
	})
	for _, d := range []dialect{chat, claude, google} {
		d.read(t, d.say("a")+events(d.stop)+d.say("b")).wantFailure(t, llm.CodeTransport)
	}
}

func TestBodyThatIsNoStream(t *testing.T) {
	over(t, chat, "").wantFailure(t, llm.CodeTransport)
	over(t, chat, ": only a comment\n\n").wantFailure(t, llm.CodeTransport)
	over(t, chat, `{"choices":[{"message":{"role":"assistant","content":"not streamed"}}]}`).wantFailure(t, llm.CodeMalformed, "no event stream")
	serve(t, chat, refusing(200, "<html>\n\n<p>Log in", "Content-Type", "text/html")).ask(t, hello).wantFailure(t, llm.CodeMalformed, "text/html", "Log in")
}

func TestLineEndings(t *testing.T) {
	stream := "data: {\"choices\":\ndata:[{\"delta\":{\"content\":\"a\"}}]}\n\n" + chat.finish()
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		// The body stays open, so an event that waited for more bytes would never be read.
		serve(t, chat, holding(strings.ReplaceAll(stream, "\n", ending), nil)).ask(t, hello).wantText(t, "a")
	}
}

// endless repeats a text for ever.
type endless struct{ text, rest string }

func (e *endless) Read(p []byte) (int, error) {
	if e.rest == "" {
		e.rest = e.text
	}
	n := copy(p, e.rest)
	e.rest = e.rest[n:]
	return n, nil
}

func TestLimits(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	finishOf := func(d dialect, req llm.Request, body io.Reader) result {
		var last llm.Chunk
		for last = range d.inMemory(t, llm.Endpoint{BaseURL: nowhere}, func() io.Reader { return body }).Stream(t.Context(), req) {
		}
		return result{Reply: llm.Reply{Finish: last.Reason}}
	}
	block := strings.Repeat("x", 1<<20)
	finishOf(chat, hello, io.MultiReader(strings.NewReader("data: "), &endless{text: block})).wantFailure(t, llm.CodeMalformed, "16 MiB")
	finishOf(chat, hello, &endless{text: "data: " + block + "\n"}).wantFailure(t, llm.CodeMalformed, "16 MiB")
	sized := func(bytes int) io.Reader {
		frame := len(strings.TrimSpace(strings.TrimPrefix(chat.say(""), "data: ")))
		return strings.NewReader(chat.say(strings.Repeat("x", bytes-frame)) + chat.finish())
	}
	equal(t, "an event at the limit", finishOf(chat, hello, sized(llm.MaxEventBytes)).Finish.Kind, llm.FinishStop)
	finishOf(chat, hello, sized(llm.MaxEventBytes+1)).wantFailure(t, llm.CodeMalformed, "16 MiB")
	finishOf(chat, hello, &endless{text: chat.say(block)}).wantFailure(t, llm.CodeMalformed, "64 MiB")

	huge := llm.Request{Model: "m", Messages: []llm.Message{llm.User(llm.Text(strings.Repeat(block, 32)))}}
	finishOf(chat, huge, nil).wantFailure(t, llm.CodeInvalidRequest, "32 MiB")
}
