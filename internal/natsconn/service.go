package natsconn

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
)

// Ask sends one request, and returns the body of its reply.
func (c *Conn) Ask(ctx context.Context, timeout time.Duration, subject string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := c.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

// Answer replies to a subject's requests, one at a time, until stop is called. Whoever asks must allow for a lost reply.
func (c *Conn) Answer(subject string, answer func(body []byte) []byte) (stop func(), err error) {
	sub, err := c.Subscribe(subject, func(msg *nats.Msg) { _ = msg.Respond(answer(msg.Data)) })
	return func() { _ = sub.Unsubscribe() }, err // it fails only on a closed connection
}

// Service is a nats micro service that gives each request a goroutine, where micro would handle an endpoint's one at a time.
type Service struct {
	micro.Service
	stopping Reply
	conn     *Conn
	logger   *slog.Logger
	mu       sync.Mutex
	stopped  bool
	running  sync.WaitGroup
}

// Reply answers a request. Code and Description are set if that failed, and each must be one line.
type Reply struct {
	Body              []byte
	Code, Description string
}

// AddService starts a service with no endpoints. stopping answers a request that arrives during Close.
func (c *Conn) AddService(config micro.Config, stopping Reply, logger *slog.Logger) (*Service, error) {
	service, err := micro.AddService(c.Conn, config)
	return &Service{Service: service, stopping: stopping, conn: c, logger: logger}, err
}

// Close takes no more requests, and waits for those that it took.
func (s *Service) Close() {
	_ = s.Stop() // it fails only on a connection that is closing, where no more requests come
	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	s.running.Wait()
}

// Handler answers up to limit requests at a time, and leaves the rest queued in the subscription.
func (s *Service) Handler(limit int, answer func(micro.Request) Reply) micro.HandlerFunc {
	slots := make(chan struct{}, limit)
	return func(req micro.Request) {
		slots <- struct{}{}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.stopped {
			<-slots
			s.reply(req, s.stopping)
			return
		}
		s.running.Go(func() {
			defer func() { <-slots }()
			s.reply(req, answer(req))
		})
	}
}

// reply publishes for itself, because a micro.Request may not be answered once its handler has returned.
func (s *Service) reply(req micro.Request, r Reply) {
	if req.Reply() == "" {
		return
	}
	msg := &nats.Msg{Subject: req.Reply(), Data: r.Body}
	if r.Code != "" {
		msg.Header = nats.Header{micro.ErrorCodeHeader: {r.Code}, micro.ErrorHeader: {r.Description}}
	}
	if err := s.conn.PublishMsg(msg); err != nil {
		s.logger.Warn("a NATS request got no reply", "subject", req.Subject(), "error", err)
	}
}
