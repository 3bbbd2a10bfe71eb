package mock

import (
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// port is the server's listening socket, which can close and open again at one address.
type port struct {
	addr    *net.TCPAddr
	dead    int // a port on the same host that refuses every connection
	server  *http.Server
	pins    []net.Conn
	serving sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener // nil while refusing
	outages  int
	idle     map[net.Conn]bool
	closed   bool
}

func openPort(addr string, h http.Handler) (*port, error) {
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, err
	}
	p := &port{addr: l.Addr().(*net.TCPAddr), listener: l, idle: map[net.Conn]bool{}}
	p.server = &http.Server{Handler: h, ConnState: p.track, ReadHeaderTimeout: time.Minute}
	// A port that the user chose may already have clients, and is not one that the system hands out.
	if _, asked, _ := net.SplitHostPort(addr); asked != strconv.Itoa(p.addr.Port) {
		err = p.pin(l)
	}
	if err == nil {
		err = p.reserveDeadPort()
	}
	if err != nil {
		p.close()
		return nil, fmt.Errorf("reserve a port: %w", err)
	}
	return p, nil
}

// pin holds a connection to l open, so that the system gives l's port to nobody else once l is closed.
func (p *port) pin(l net.Listener) error {
	near, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		return err
	}
	p.pins = append(p.pins, near)
	far, err := l.Accept()
	if err != nil {
		return err
	}
	p.pins = append(p.pins, far)
	return nil
}

func (p *port) reserveDeadPort() error {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: p.addr.IP, Zone: p.addr.Zone})
	if err != nil {
		return err
	}
	defer l.Close()
	p.dead = l.Addr().(*net.TCPAddr).Port
	return p.pin(l)
}

func (p *port) url() string {
	if p.addr.IP.IsUnspecified() {
		return "http://127.0.0.1:" + strconv.Itoa(p.addr.Port)
	}
	return "http://" + p.addr.String()
}

// deadURL is the closed port, at the address by which r reached this host.
func (p *port) deadURL(r *http.Request) string {
	local := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return "http://" + net.JoinHostPort(local.IP.String(), strconv.Itoa(p.dead)) + "/"
}

// serve accepts connections on the current listener, if there is one. The caller has p to itself.
func (p *port) serve() {
	if l := p.listener; l != nil {
		p.serving.Go(func() { _ = p.server.Serve(l) }) // returns when l is closed
	}
}

func (p *port) track(c net.Conn, state http.ConnState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case state != http.StateNew && state != http.StateIdle:
		delete(p.idle, c)
	case p.listener == nil:
		c.Close()
	default:
		p.idle[c] = true
	}
}

func (p *port) refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener == nil {
		return
	}
	p.listener.Close()
	p.listener = nil
	p.outages++
	for c := range p.idle {
		c.Close()
	}
}

func (p *port) refusing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listener == nil
}

// outage numbers the latest outage, so that the timer of an earlier one cannot end it.
func (p *port) outage() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outages
}

func (p *port) reopen() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	if p.listener != nil {
		return nil
	}
	l, err := net.ListenTCP("tcp", p.addr)
	if err != nil {
		return fmt.Errorf("reopen: %w", err)
	}
	p.listener = l
	p.serve()
	return nil
}

func (p *port) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.refuse()
	p.server.Close()
	p.serving.Wait()
	for _, c := range p.pins {
		c.Close()
	}
}
