package handler_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

const noContent = "HTTP/1.1 204 No Content\r\n\r\n"

// listen serves each connection with fn, closes it afterwards, and returns the address.
func listen(t *testing.T, fn func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			stop := context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			go func() {
				defer stop()
				fn(conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

// readRequest reports whether a whole request came.
func readRequest(conn net.Conn) bool {
	req, err := http.ReadRequest(bufio.NewReader(conn))
	if err == nil {
		_, err = io.Copy(io.Discard, req.Body)
	}
	return err == nil
}

func newHTTP(t *testing.T, cfg handler.HTTPConfig) *handler.HTTP {
	h, err := handler.NewHTTP(cfg)
	testkit.Must(t, err)
	t.Cleanup(h.Close)
	return h
}

func TestAServiceThatClosesItsConnectionsHasNotDied(t *testing.T) {
	const linger = 20 * time.Millisecond
	for name, batch := range map[string]bool{"single messages": false, "batches": true} {
		t.Run(name, func(t *testing.T) {
			var handled atomic.Int32
			h := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(conn net.Conn) {
				if readRequest(conn) {
					handled.Add(1)
					_, _ = io.WriteString(conn, noContent)
					time.Sleep(linger)
				}
			})})
			var workers sync.WaitGroup
			for range 8 {
				workers.Go(func() {
					for range 25 {
						m := &weir.Message{Value: []byte("{}")}
						if batch {
							testkit.Equal(t, "the result", h.HandleBatch(t.Context(), []*weir.Message{m}), nil)
						} else {
							testkit.Equal(t, "the result", h.Handle(t.Context(), m), nil)
						}
					}
				})
			}
			workers.Wait()
			testkit.Equal(t, "requests handled", handled.Load(), 200)
		})
	}
}

func TestAServiceThatHangsUpOnASilentClientIsThere(t *testing.T) {
	var connections atomic.Int32
	h := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(conn net.Conn) {
		if connections.Add(1) > 1 && readRequest(conn) {
			_, _ = io.WriteString(conn, noContent)
		}
	})})
	testkit.Must(t, h.Check(t.Context()))

	proxyAlone := newHTTP(t, handler.HTTPConfig{URL: "http://" + listen(t, func(net.Conn) {})})
	testkit.Wait(t, "a proxy with no service behind it to be away", func() bool { return proxyAlone.Check(t.Context()) != nil })
}

func TestADeathOnAKeptConnectionIsStillACrash(t *testing.T) {
	var server *httptest.Server
	var deadly atomic.Int32
	h, server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Weir-Key") == "deadly" {
			deadly.Add(1)
			_ = server.Listener.Close()
			panic(http.ErrAbortHandler)
		}
	})
	testkit.Must(t, h.Handle(t.Context(), &weir.Message{}))
	testkit.Equal(t, "outcome", weir.OutcomeOf(h.Handle(t.Context(), &weir.Message{Key: []byte("deadly")})), weir.OutcomeCrashed)
	testkit.Equal(t, "deadly requests", deadly.Load(), 1)
}

// A cable leads to an HTTP/2 service, and can make the connections that it has fall silent.
type cable struct {
	cfg  handler.HTTPConfig
	cuts atomic.Int32
	busy sync.RWMutex // while it is locked, nothing passes
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func newCable(t *testing.T, fn http.HandlerFunc) *cable {
	server := httptest.NewUnstartedServer(fn)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())

	c := &cable{}
	address := listen(t, func(client net.Conn) {
		cuts := c.cuts.Load()
		service, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			return
		}
		defer func() { _ = service.Close() }()
		untilCut := func(to net.Conn) writerFunc {
			return func(p []byte) (int, error) {
				c.busy.RLock()
				defer c.busy.RUnlock()
				if c.cuts.Load() != cuts {
					return len(p), nil
				}
				return to.Write(p)
			}
		}
		go func() { _, _ = io.Copy(untilCut(client), service) }()
		_, _ = io.Copy(untilCut(service), client)
	})
	c.cfg = handler.HTTPConfig{URL: "https://" + address, TLS: &tls.Config{RootCAs: roots}}
	return c
}

func wantHTTP2(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor != 2 {
		w.WriteHeader(http.StatusHTTPVersionNotSupported)
	}
}

func within(t *testing.T, limit time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

func TestASilentHTTP2ConnectionIsDropped(t *testing.T) {
	t.Parallel()
	c := newCable(t, wantHTTP2)
	h := newHTTP(t, c.cfg)
	h.ShortenPings(10)
	testkit.Must(t, h.Handle(t.Context(), &weir.Message{}))
	c.cuts.Add(1)

	ctx := within(t, 20*time.Second)
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			err := h.Handle(ctx, &weir.Message{})
			testkit.Equal(t, fmt.Sprint("the outcome of ", err), weir.OutcomeOf(err), weir.OutcomeFailed)
			testkit.Contains(t, fmt.Sprint(err), "connection lost")
			testkit.Equal(t, "the next attempt", h.Handle(ctx, &weir.Message{}), nil)
		})
	}
	workers.Wait()
}

func TestAServiceThatIsTooBusyForPingsStillWorks(t *testing.T) {
	t.Parallel()
	var c *cable
	c = newCable(t, func(http.ResponseWriter, *http.Request) {
		c.busy.Lock()
		defer c.busy.Unlock()
		time.Sleep(time.Second) // This is the job, which blocks the whole server, as it would in Node.
	})
	h := newHTTP(t, c.cfg)
	h.ShortenPings(25)
	if first := h.Handle(t.Context(), &weir.Message{}); first != nil {
		testkit.Equal(t, fmt.Sprint("the attempt after ", first), h.Handle(t.Context(), &weir.Message{}), nil)
	}
}

func TestAShortTimeoutSpendsOneAttemptOnASilentConnection(t *testing.T) {
	c := newCable(t, wantHTTP2)
	h := newHTTP(t, c.cfg)
	health, err := handler.NewHealthWith(c.cfg)
	testkit.Must(t, err, h.Handle(t.Context(), &weir.Message{}), health(t.Context()))
	c.cuts.Add(1)

	testkit.Equal(t, "the first attempt", weir.OutcomeOf(h.Handle(within(t, 50*time.Millisecond), &weir.Message{})), weir.OutcomeFailed)
	testkit.Equal(t, "the second attempt", h.Handle(within(t, 30*time.Second), &weir.Message{}), nil)
	testkit.Equal(t, "the health check", health(within(t, 30*time.Second)), nil)
}

func TestALargeHeaderDoesNotEndASharedHTTP2Connection(t *testing.T) {
	omitted := make(chan string, 2)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { omitted <- r.Header.Get("Weir-Omitted") }))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	var connections atomic.Int32
	address := listen(t, func(client net.Conn) {
		if connections.Add(1) == 2 {
			// The second connection ends as nginx ends one that brings a large header.
			conn := tls.Server(client, server.TLS)
			_, _ = io.CopyN(io.Discard, conn, 10_000)
			frames := http2.NewFramer(conn, nil)
			_ = errors.Join(frames.WriteSettings(), frames.WriteGoAway(1, http2.ErrCodeEnhanceYourCalm, nil), conn.CloseWrite())
			_, _ = io.Copy(io.Discard, conn)
		} else if service, err := net.Dial("tcp", server.Listener.Addr().String()); err == nil {
			go func() { _, _ = io.Copy(client, service) }()
			_, _ = io.Copy(service, client)
			_ = service.Close()
		}
	})
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	h := newHTTP(t, handler.HTTPConfig{URL: "https://" + address, TLS: &tls.Config{RootCAs: roots}, Logger: slog.New(slog.DiscardHandler)})

	testkit.Must(t, h.Handle(t.Context(), &weir.Message{}), h.Handle(t.Context(), &weir.Message{Headers: headers("blob", strings.Repeat("x", 21_000))}))
	testkit.Equal(t, "left out", <-omitted+<-omitted, "Header-blob")
}
