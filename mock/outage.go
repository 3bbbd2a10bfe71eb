package mock

import (
	"context"
	"log"
	"net"
	"net/http/httptrace"
	"time"
)

// How long a ConnectionRefused step keeps the port closed, unless Config.RefuseFor says otherwise.
const (
	DefaultRefuseFor = time.Second            // with Listen, where the mock cannot wait for a client
	testRefuseFor    = 400 * time.Millisecond // with Start: over before a retry at 500 ms
)

const (
	synPoll = 5 * time.Millisecond
	// A client repeats an unanswered SYN after a second. The port stays closed until that one has been refused.
	closedAfterSYN = 1300 * time.Millisecond
)

// outage is a period with the port closed. A server cannot see the connections that it refuses,
// so an outage ends by the clock, by Reopen, or when a client under Watch reports a refused dial.
type outage struct {
	refusals int              // how many the scripts ask for; zero if only Reopen ends it
	filtered *net.TCPListener // if set, the clock starts when this has dropped a SYN
}

// Refuse closes the server's port and its idle connections until Reopen. Running replies carry on.
func (s *Server) Refuse() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = &outage{}
	s.port.refuse()
}

// Reopen accepts connections again, at the same address. It does nothing if the port is open.
func (s *Server) Reopen() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = nil
	return s.port.reopen()
}

// Watch returns a context that makes ConnectionRefused exact for a net/http client in this process:
// each such step refuses one dial made under the context, and the port is open again before that
// dial returns. From then on the server no longer reopens by the clock.
func (s *Server) Watch(ctx context.Context) context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watched = true
	if s.outage != nil {
		s.port.refuse() // stops waiting for a SYN
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectDone: func(_, addr string, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil || "http://"+addr != s.URL || s.outage == nil {
			return
		}
		s.outage.refusals--
		if s.outage.refusals == 0 {
			s.endOutage()
		}
	}})
}

// beginOutage closes the port if from has come to ConnectionRefused steps. It returns the outage
// if the clock should end it. The caller holds s.mu.
func (s *Server) beginOutage(from *script) *outage {
	n, forEver := from.takeRefusals()
	if n == 0 && !forEver {
		return nil
	}
	s.port.refuse()
	if forEver || s.outage != nil && s.outage.refusals <= 0 {
		s.outage = &outage{}
		return nil
	}
	if s.outage != nil {
		n += s.outage.refusals
	}
	s.outage = &outage{refusals: n}
	if s.awaitsSYN && !s.watched {
		s.outage.filtered = s.port.awaitSYN()
	}
	return s.outage
}

// startClock ends o after its time, unless something else has ended or replaced it. The caller holds s.mu.
func (s *Server) startClock(o *outage) {
	if o == nil || s.life.Err() != nil {
		return
	}
	lasts := time.Duration(o.refusals) * s.config.RefuseFor
	s.running.Go(func() {
		if o.filtered != nil {
			for droppedNone(o.filtered) && s.life.Err() == nil {
				sleep(s.life, synPoll)
			}
			o.filtered.Close()
			lasts = closedAfterSYN
		}
		passed := sleep(s.life, lasts)
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case !passed || s.outage != o || s.watched:
		case o.filtered != nil && o.refusals > 1:
			s.outage = &outage{refusals: o.refusals - 1, filtered: s.port.awaitSYN()}
			s.startClock(s.outage)
		default:
			s.endOutage()
		}
	})
}

// endOutage reopens the port where there is no caller to hand an error to. The caller holds s.mu.
func (s *Server) endOutage() {
	s.outage = nil
	if err := s.port.reopen(); err != nil && s.life.Err() == nil {
		log.Printf("mock: %v", err)
	}
}
