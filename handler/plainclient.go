package handler

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"sync"

	"github.com/valyala/fasthttp"
)

// bufferSize is that of fasthttp's buffers. It reads no reply whose header is larger.
const bufferSize = 16 << 10

// A plainClient is a client that uses fasthttp, for HTTP/1.1 without TLS. It needs far less CPU time than net/http.
// What fasthttp lacks, such as a way to cancel a request, is added underneath it, by a socket.
type plainClient struct {
	client    *fasthttp.HostClient
	at        *endpoint
	target    string                 // the URL, with a placeholder for its host
	head      fasthttp.RequestHeader // what every request has
	exchanges sync.Pool
}

// newPlainClient returns a client for requests like template.
func newPlainClient(at *endpoint, template *http.Request) (*plainClient, error) {
	c := &plainClient{at: at, target: "http://service" + template.URL.RequestURI(), client: &fasthttp.HostClient{
		Dial:                      func(string) (net.Conn, error) { return new(socket), nil },
		MaxConns:                  math.MaxInt32, // the Consumer's concurrency is the bound
		MaxIdleConnDuration:       idleTimeout,
		MaxIdemponentCallAttempts: 1,
		ReadBufferSize:            bufferSize,
		WriteBufferSize:           bufferSize,
		NoDefaultUserAgentHeader:  true,
		DisablePathNormalizing:    true,
		SecureErrorLogMessage:     true,
		StreamResponseBody:        true,
	}}

	// net/http spells the head, so that a service gets the same from both clients.
	var text bytes.Buffer
	if err := template.Write(&text); err != nil {
		return nil, errors.New("the handler's URL or host has a character that HTTP forbids")
	}
	c.head.DisableNormalizing()
	c.head.SetNoDefaultContentType(true)
	if err := c.head.Read(bufio.NewReaderSize(&text, text.Len())); err != nil {
		return nil, errors.New("the handler's host or one of its headers is not valid in HTTP")
	}
	return c, nil
}

func (c *plainClient) closeIdle() { c.client.CloseIdleConnections() }

// An exchange is one request and its reply. It is the reply's body, and is used again once that is closed.
type exchange struct {
	client *plainClient
	req    fasthttp.Request
	resp   fasthttp.Response
	body   requestBody
	turn   turn
	stream io.Reader // the reply's body
}

func (c *plainClient) newExchange() *exchange {
	if x, ok := c.exchanges.Get().(*exchange); ok {
		return x
	}
	x := &exchange{client: c}
	x.body.exchange = x
	x.req.SetRequestURI(c.target)
	x.req.URI() // This parses it, once for all requests.
	x.req.UseHostHeader = true
	return x
}

func (c *plainClient) roundTrip(ctx *wait, r request) (*reply, progress, error) {
	x := c.newExchange()
	c.head.CopyTo(&x.req.Header)
	for _, f := range r.header {
		x.req.Header.Add(f.name, f.value)
	}
	x.turn.reset(ctx)
	x.body.Reset(r.body)
	x.req.SetBodyStream(&x.body, len(r.body))

	resp, err := x.do()
	seen := progress{reused: x.turn.reused, answered: len(x.turn.head) > 0}
	if err != nil {
		_ = x.Close()
	}
	return resp, seen, err
}

// do sends the request, and reads the head of its reply.
func (x *exchange) do() (*reply, error) {
	err := x.client.client.Do(&x.req, &x.resp)
	switch {
	case err == nil:
	case len(x.turn.head) > 0:
		return x.readAgain()
	case x.turn.err != nil:
		return nil, x.turn.err // fasthttp does not tell one broken connection from another
	default:
		return nil, err
	}
	x.turn.hasHead = true
	x.stream = x.resp.BodyStream()
	length := int64(x.resp.Header.ContentLength())
	if x.stream == nil {
		x.stream, length = http.NoBody, 0
	}
	return newReply(x.resp.StatusCode(), length, func(name string) string { return string(x.resp.Header.Peek(name)) }, x), nil
}

// readAgain gives net/http a reply that fasthttp has refused. It takes more, such as a large header or a length that
// is given twice, and its errors quote whole lines, in which secrets can be masked. The connection is not kept.
func (x *exchange) readAgain() (*reply, error) {
	text := bufio.NewReader(io.MultiReader(bytes.NewReader(x.turn.head), &x.turn))
	for {
		resp, err := http.ReadResponse(text, nil)
		switch {
		case err != nil && x.turn.err != nil && !errors.Is(x.turn.err, io.EOF):
			return nil, x.turn.err // It has cut a line short.
		case err != nil:
			return nil, fmt.Errorf("the reply cannot be read: %w", err)
		case resp.StatusCode/100 != 1 || resp.StatusCode == http.StatusSwitchingProtocols:
			x.turn.hasHead = true
			x.stream = resp.Body
			return newReply(resp.StatusCode, resp.ContentLength, resp.Header.Get, x), nil
		}
	}
}

func (x *exchange) Read(p []byte) (int, error) { return x.stream.Read(p) }

// Close ends the exchange. fasthttp keeps its connection only if the whole reply has been read.
func (x *exchange) Close() error {
	err := x.resp.CloseBodyStream()
	x.turn.end()
	x.body.Reset(nil)
	x.stream = nil
	x.client.exchanges.Put(x)
	return err
}

// A requestBody is where a request learns its socket. fasthttp chooses one, notes its address in the response, and then
// has the body write itself.
type requestBody struct {
	bytes.Reader
	exchange *exchange
}

// SupportsBodyWriteTo makes fasthttp call WriteTo, also for an empty body.
func (*requestBody) SupportsBodyWriteTo() bool { return true }

func (b *requestBody) WriteTo(w io.Writer) (int64, error) {
	x := b.exchange
	if err := x.turn.begin(x.resp.LocalAddr().(socketAddr).socket, x.client.at); err != nil {
		return 0, err
	}
	return b.Reader.WriteTo(w)
}
