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

// A relay is a Proxy whose clients name their target, as a Kafka client must,
// since the cluster tells it where to connect. The greeting is a secret and the
// target, in a fixed size. The secret keeps other programs from using the relay.
const greetingSize = 320

// StartRelay returns a Proxy, and what Dial needs to use it.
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
