package remotetool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"go.opentelemetry.io/otel/propagation"

	"github.com/llmbus/llmbus/internal/natsconn"
	"github.com/llmbus/llmbus/internal/runner"
	"github.com/llmbus/llmbus/internal/topology"
	"github.com/llmbus/llmbus/pkg/events"
)

const (
	// maxCalls bounds the calls of one tool that a process runs at once. More wait their turn.
	maxCalls = 256
	// flushTime bounds each of a stopping server's waits for NATS.
	flushTime = 2 * time.Second
)

// Server answers the requests for some tools, as a nats micro service.
type Server struct {
	conn    *natsconn.Conn
	logger  *slog.Logger
	service *natsconn.Service
}

// Serve returns once the NATS server knows of each tool. It uses no JetStream.
func Serve(nc *nats.Conn, names topology.Names, logger *slog.Logger, tools map[string]*runner.Tool) (_ *Server, err error) {
	s, before := &Server{logger: logger}, nc.LastError()
	if s.conn, err = natsconn.NewAnyVersion(nc, ""); err != nil {
		return nil, err
	}
	// micro's default queue group is also that of its libraries in other languages.
	config := micro.Config{Name: names.Of("tools"), Version: "1.0.0", Description: "Tools for llmbus agents"}
	if s.service, err = s.conn.AddService(config, s.replyOf(notRun("the tool's process is stopping")), logger); err != nil {
		return nil, err
	}
	for name, tool := range tools {
		handler := s.service.Handler(maxCalls, func(msg micro.Request) natsconn.Reply { return s.replyOf(s.run(tool, msg)) })
		err = errors.Join(err, s.service.AddEndpoint(name, handler, micro.WithEndpointSubject(names.Tool(name))))
	}
	err = errors.Join(err, s.conn.RetryFlush(context.Background()))
	if last := nc.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, before) {
		err = last
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close takes no more calls, and returns once those that were sent to it have been answered.
func (s *Server) Close() {
	// These fail only on a connection that is down, on which nothing more arrives or leaves.
	_ = s.service.Stop()
	_ = s.conn.FlushTimeout(flushTime)
	delivered := make(chan struct{})
	if s.conn.Barrier(func() { close(delivered) }) == nil {
		select {
		case <-delivered:
		case <-time.After(flushTime):
		}
	}
	s.service.Close()
	_ = s.conn.FlushTimeout(flushTime)
}

func notRun(why string) runner.Result {
	return runner.Result{Text: why, IsError: true, Outcome: events.ToolNotRun}
}

func (s *Server) run(tool *runner.Tool, msg micro.Request) runner.Result {
	var req request
	if err := json.Unmarshal(msg.Data(), &req); err != nil {
		return notRun("bad request: " + err.Error())
	}
	if req.Key == "" {
		return notRun(`bad request: it has no "key"`)
	}
	trace := propagation.MapCarrier{"traceparent": msg.Headers().Get("traceparent"), "tracestate": msg.Headers().Get("tracestate")}
	ctx := propagation.TraceContext{}.Extract(context.Background(), trace)
	bounded := *tool
	if wait := time.Duration(req.TimeoutMs) * time.Millisecond; wait > 0 && (tool.Timeout == 0 || wait < tool.Timeout) {
		bounded.Timeout = wait
	}
	call := runner.ToolCall{Session: req.Session, RunID: req.RunID, ID: req.ToolCallID, Name: req.Name, Key: req.Key}
	return bounded.Call(ctx, s.logger, call, string(req.Arguments))
}

func (s *Server) replyOf(result runner.Result) natsconn.Reply {
	body := encodeReply(result)
	if limit := s.conn.MaxPayload(); limit > 0 && int64(len(body)) > limit {
		result.Text, result.IsError = fmt.Sprintf("The tool ran, but what it returned is past the %d bytes of a NATS message.", limit), true
		body = encodeReply(result)
	}
	return natsconn.Reply{Body: body}
}

func encodeReply(result runner.Result) []byte {
	text, _ := json.Marshal(result.Text) // a string always encodes, and so does a reply that has one
	body, _ := json.Marshal(reply{Result: text, IsError: result.IsError, Outcome: result.Outcome, Suspend: result.Suspended})
	return body
}
