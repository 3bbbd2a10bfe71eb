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
	server  *http.Server
	pins    []net.Conn
	serving sync.WaitGroup

	mu        sync.Mutex
	listener  net.Listener     // nil while refusing
	filtered  *net.TCPListener // holds the address while a SYN is awaited
	idle      map[net.Conn]bool
	accepting bool // false until start or the first reopen
	closed    bool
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
		if err := p.pin(l); err != nil {
			p.close()
			return nil, fmt.Errorf("reserve the port: %w", err)
		}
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

func (p *port) url() string {
	if p.addr.IP.IsUnspecified() {
		return "http://127.0.0.1:" + strconv.Itoa(p.addr.Port)
	}
	return "http://" + p.addr.String()
}

func (p *port) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil && !p.accepting {
		p.accept()
	}
}

// accept serves the current listener until it is closed. The caller holds p.mu.
func (p *port) accept() {
	l := p.listener
	p.accepting = true
	p.serving.Go(func() { _ = p.server.Serve(l) })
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
	p.closeFiltered()
	if p.listener == nil {
		return
	}
	p.listener.Close()
	p.listener = nil
	for c := range p.idle {
		c.Close()
	}
}

// awaitSYN puts a listener that drops SYNs on the closed port. It returns nil where the system has none.
func (p *port) awaitSYN() *net.TCPListener {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.filtered, _ = listenDroppingSYNs(p.addr)
	}
	return p.filtered
}

func (p *port) closeFiltered() {
	if p.filtered != nil {
		p.filtered.Close()
		p.filtered = nil
	}
}

func (p *port) refusing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.listener == nil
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
	p.closeFiltered()
	l, err := net.ListenTCP("tcp", p.addr)
	if err != nil {
		return fmt.Errorf("reopen: %w", err)
	}
	p.listener = l
	p.accept()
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
