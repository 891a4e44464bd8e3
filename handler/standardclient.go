package handler

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// A standardClient is a client that uses net/http. It is for TLS, where a service may choose HTTP/2, and for connections that are not kept.
type standardClient struct {
	transport http.RoundTripper
	template  *http.Request
}

// newKeptClient returns a standardClient that keeps its connections.
func newKeptClient(at *endpoint, template *http.Request) *standardClient {
	transport := newTransport(at)
	transport.HTTP2.SendPingTimeout = pingTime
	transport.HTTP2.PingTimeout = pingTime
	return &standardClient{transport, template}
}

// newSingleUseClient returns a standardClient that makes a connection for each request.
func newSingleUseClient(at *endpoint, template *http.Request) *standardClient {
	transport := newTransport(at)
	transport.DisableKeepAlives = true
	return &standardClient{singleUse{transport}, template}
}

func newTransport(at *endpoint) *http.Transport {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return at.dial(ctx, "h2", "http/1.1") }
	return &http.Transport{
		DialContext:            dial,
		DialTLSContext:         dial,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxIdleConnsPerHost:    math.MaxInt32, // the Consumer's concurrency is the bound
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxReplyHeader,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: maxDrained},
	}
}

func (c *standardClient) roundTrip(ctx *wait, r request) (*reply, progress, error) {
	var reused, answered atomic.Bool
	req := c.template.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:              func(info httptrace.GotConnInfo) { reused.Store(info.Reused) },
		GotFirstResponseByte: func() { answered.Store(true) },
	}))
	req.Header = make(http.Header, len(c.template.Header)+len(r.header))
	maps.Copy(req.Header, c.template.Header)
	for _, f := range r.header {
		req.Header[f.name] = append(req.Header[f.name], f.value)
	}
	req.ContentLength = int64(len(r.body))
	if len(r.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(r.body))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(r.body)), nil }
	}

	resp, err := c.transport.RoundTrip(req)
	seen := progress{reused.Load(), answered.Load()}
	if err != nil {
		return nil, seen, err
	}
	return replyOf(resp), seen, nil
}

func (c *standardClient) closeIdle() { (&http.Client{Transport: c.transport}).CloseIdleConnections() }

// singleUse makes a connection for each request. Without keep-alives an http.Transport does
// that too, but in HTTP/2 requests take each other's connections, and make many more.
type singleUse struct{ transport *http.Transport }

func (s singleUse) RoundTrip(req *http.Request) (*http.Response, error) {
	// The transport dials the endpoint, whatever the address.
	conn, err := s.transport.NewClientConn(req.Context(), req.URL.Scheme, net.JoinHostPort(req.URL.Hostname(), "0"))
	if err != nil {
		return nil, err
	}
	resp, err := conn.RoundTrip(req)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	resp.Body = closingBody{resp.Body, conn}
	return resp, nil
}

// A closingBody closes its connection with itself.
type closingBody struct {
	io.ReadCloser
	conn *http.ClientConn
}

func (b closingBody) Close() error { return errors.Join(b.ReadCloser.Close(), b.conn.Close()) }
