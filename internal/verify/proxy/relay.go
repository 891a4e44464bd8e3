package proxy

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// greetingSize is the length of what a client first sends to a relay: a secret and its target, padded with spaces.
// The secret keeps other programs from using the relay.
const greetingSize = 320

// StartRelay starts a Proxy whose clients name their own target, as a Kafka client must, since the cluster
// tells it where to connect. via is what Dial needs to use it.
func StartRelay() (p *Proxy, via string, err error) {
	secret := rand.Text()
	p, err = start(func(client net.Conn) (string, error) {
		greeting := make([]byte, greetingSize)
		err := client.SetReadDeadline(time.Now().Add(time.Minute))
		if err == nil {
			_, err = io.ReadFull(client, greeting)
		}
		if err != nil || subtle.ConstantTimeCompare(greeting[:len(secret)], []byte(secret)) != 1 {
			return "", errors.New("no greeting")
		}
		return strings.TrimSpace(string(greeting[len(secret):])), client.SetReadDeadline(time.Time{})
	})
	if err != nil {
		return nil, "", err
	}
	return p, secret + "@" + p.Addr(), nil
}

// Dial returns a function that connects through a relay.
func Dial(via string) func(ctx context.Context, network, address string) (net.Conn, error) {
	secret, relay, _ := strings.Cut(via, "@")
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, relay)
		if err != nil {
			return nil, err
		}
		if _, err := fmt.Fprintf(conn, "%-*s", greetingSize, secret+address); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, nil
	}
}
