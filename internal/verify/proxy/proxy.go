// Package proxy is a TCP proxy on loopback whose link can be broken.
package proxy

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Proxy passes connections on to a target.
type Proxy struct {
	listener net.Listener
	target   func(client net.Conn) (string, error)
	wg       sync.WaitGroup
	bytes    atomic.Int64

	mu     sync.Mutex
	conns  map[net.Conn]struct{}
	flow   chan struct{} // closed while bytes may pass
	closed bool

	delay, jitter time.Duration
}

// Start listens on a free port of loopback, and passes each connection on to target.
func Start(target string) (*Proxy, error) {
	return start(func(net.Conn) (string, error) { return target, nil })
}

func start(target func(net.Conn) (string, error)) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}, flow: make(chan struct{})}
	close(p.flow)
	p.wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Addr is where the Proxy listens.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Connections returns how many connections the Proxy is passing on.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.conns) / 2
}

// serve connects a client to its target, and copies both ways until either side ends.
func (p *Proxy) serve(client net.Conn) {
	defer p.track(client)()
	target, err := p.target(client)
	if err != nil {
		return
	}
	server, err := net.DialTimeout("tcp", target, 10*time.Second)
	if err != nil {
		return
	}
	defer p.track(server)()
	done := make(chan struct{}, 2)
	pipe := func(to, from net.Conn) {
		p.pipe(to, gatedReader{from, p})
		done <- struct{}{}
	}
	p.wg.Go(func() { pipe(client, server) })
	p.wg.Go(func() { pipe(server, client) })
	<-done
}

// track remembers a connection, so that Drop can close it. end closes and forgets it.
func (p *Proxy) track(conn net.Conn) (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns[conn] = struct{}{}
	if p.closed {
		_ = conn.Close()
	}
	return func() {
		_ = conn.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
	}
}

// A gatedReader holds back what it reads, even an EOF, while the link is silent.
type gatedReader struct {
	io.Reader
	p *Proxy
}

func (g gatedReader) Read(b []byte) (int, error) {
	n, err := g.Reader.Read(b)
	g.p.mu.Lock()
	flow := g.p.flow
	g.p.mu.Unlock()
	<-flow
	return n, err
}

// Silence passes nothing more, and closes nothing, as a pulled cable would.
func (p *Proxy) Silence() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.flow:
		p.flow = make(chan struct{})
	default:
	}
}

// Restore ends a Silence.
func (p *Proxy) Restore() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.flow:
	default:
		close(p.flow)
	}
}

// Drop closes the open connections. New ones are still accepted.
func (p *Proxy) Drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		_ = conn.Close()
	}
}

// Close stops the Proxy and waits for its goroutines.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.Drop()
	p.Restore()
	p.wg.Wait()
}
