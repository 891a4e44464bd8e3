package kafka_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/testkit"
)

// A connectionCount is a dialer that knows how many of its connections are open.
type connectionCount struct{ open atomic.Int64 }

func (c *connectionCount) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	c.open.Add(1)
	return closeHook{conn, sync.OnceFunc(func() { c.open.Add(-1) })}, nil
}

type closeHook struct {
	net.Conn
	onClose func()
}

func (c closeHook) Close() error {
	c.onClose()
	return c.Conn.Close()
}

// They are for the group's heartbeats, the topic's fetch, the member's heartbeats, and the fetch of all its feeds.
func TestAnIdleMemberKeepsFourConnections(t *testing.T) {
	t.Parallel()
	server, publisher := start(t, kfake.NumBrokers(1), kfake.SeedTopics(3, "t"))
	members := map[*testkit.Member]*connectionCount{}
	for i := range 5 {
		count := new(connectionCount)
		b := open(t, server.URL, kafka.WithDialer(count.dial), kafka.WithClientOptions(kgo.ConnIdleTimeout(1500*time.Millisecond)))
		cfg := config(b, testkit.Succeed)
		cfg.Group = fmt.Sprint("g", i)
		cfg.HeartbeatInterval = 200 * time.Millisecond
		members[testkit.Start(t, cfg)] = count
	}
	checkHandled := func(n int) {
		testkit.Must(t, publisher.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", n)}))
		for m := range members {
			testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == n })
		}
	}

	checkHandled(1)
	for m, count := range members {
		testkit.Wait(t, "four connections, while the member follows all three feeds", func() bool {
			return m.Stats().Fleet.Summary != nil && count.open.Load() <= 4
		})
	}
	checkHandled(2)
}
