package oncall

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/url"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/verify/proxy"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A brokerLink is the proxies through which one driver reaches the broker. Cutting it disturbs no other test.
type brokerLink []*proxy.Proxy

// cut passes nothing more, which is the hardest loss to notice.
func (l brokerLink) cut() {
	for _, p := range l {
		p.Silence()
	}
}

// mend closes the connections that the cut has left, as a broker's restart would, and lets new ones through.
func (l brokerLink) mend() {
	for _, p := range l {
		p.Drop()
		p.Restore()
	}
}

// openLinked returns a driver whose every connection goes through a brokerLink.
func openLinked(t *testing.T) (broker.Broker, brokerLink) {
	if !drivers.TakesDialer(harness.URL()) {
		return openLinkedPulsar(t)
	}
	relay, via, err := proxy.StartRelay()
	testkit.Must(t, err)
	t.Cleanup(relay.Close)
	return harness.OpenWith(t, harness.URL(), drivers.Options{Dialer: proxy.Dial(via)}), brokerLink{relay}
}

// openLinkedPulsar is openLinked for a client that takes no dialer, and so is given the proxies' addresses.
func openLinkedPulsar(t *testing.T) (broker.Broker, brokerLink) {
	address, err := url.Parse(harness.URL())
	testkit.Must(t, err)
	params := address.Query()
	adminURL, err := url.Parse(cmp.Or(params.Get("admin"), "http://"+address.Hostname()+":8080"))
	testkit.Must(t, err)
	admin := startProxy(t, adminURL.Host)
	binary := startProxy(t, address.Host)
	params.Set("admin", "http://"+admin.Addr())
	address.RawQuery = params.Encode()
	address.Host = impersonate(t, address.Host, binary.Addr())
	return harness.Open(t, address.String()), brokerLink{admin, binary}
}

func startProxy(t *testing.T, target string) *proxy.Proxy {
	p, err := proxy.Start(target)
	testkit.Must(t, err)
	t.Cleanup(p.Close)
	return p
}

// impersonate passes connections on to next, and puts its own address in the place of advertised in all answers.
// Otherwise a topic's lookup would send the client straight to the broker.
func impersonate(t *testing.T, advertised, next string) (address string) {
	listener := listenAtSameLength(t, advertised)
	address = listener.Addr().String()
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go passOn(client, next, replacingWriter{client, []byte(advertised), []byte(address)})
		}
	}()
	return address
}

// listenAtSameLength listens on a free port of loopback whose address is as long as another, so that a frame keeps its length.
func listenAtSameLength(t *testing.T, other string) net.Listener {
	for port := 9000; port < 10_000; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			t.Cleanup(func() { _ = listener.Close() })
			testkit.Equal(t, "the length of the broker's address", len(other), len(listener.Addr().String()))
			return listener
		}
	}
	t.Fatal("no port of four digits is free")
	return nil
}

// passOn connects a client to next, and writes the answers to answers, until either side ends.
func passOn(client net.Conn, next string, answers io.Writer) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", next)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(answers, server)
}

// A replacingWriter replaces a text within each write. A lookup's answer is small, and comes in one.
type replacingWriter struct {
	to       io.Writer
	old, new []byte
}

func (w replacingWriter) Write(p []byte) (int, error) {
	return w.to.Write(bytes.ReplaceAll(p, w.old, w.new))
}
