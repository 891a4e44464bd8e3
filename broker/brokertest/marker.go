package brokertest

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/testkit"
)

// A bystander is a Sink that takes claims, and no messages.
type bystander struct{ opened chan *idleClaim }

func (b bystander) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	c := &idleClaim{info: info, source: source, ended: make(chan struct{})}
	source.Credit(broker.Credit{})
	b.opened <- c
	return c
}

func (bystander) Waiting(string, error)             {}
func (bystander) Shards(string, int)                {}
func (bystander) Began(string, broker.Start, int64) {}
func (bystander) Lacks(broker.Use, string, error)   {}
func (bystander) EmptyPoll()                        {}
func (bystander) Rebalanced()                       {}
func (bystander) Missed(string, int32, int64)       {}

type idleClaim struct {
	info   broker.ClaimInfo
	source broker.Source
	end    sync.Once
	ended  chan struct{}
}

func (*idleClaim) Deliver([]broker.Message) {}
func (*idleClaim) Confirm(time.Time)        {}
func (*idleClaim) Backlog(int64)            {}
func (*idleClaim) Crowded()                 {}
func (c *idleClaim) Revoke()                { c.end.Do(func() { close(c.ended) }) }
func (c *idleClaim) Lose(error)             { c.Revoke() }
func (c *idleClaim) Ended() <-chan struct{} { return c.ended }

func markerOutlivesClaim(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0))
	var want []byte
	for _, next := range [][]byte{noise(broker.MaxMarker), nil, nil} {
		ctx, stop := context.WithCancel(t.Context())
		sink, result := bystander{make(chan *idleClaim, 8)}, make(chan error, 1)
		go func() {
			result <- f.broker.Consume(ctx, broker.Subscription{
				Group: f.topic, Member: testkit.Name(), Topics: []broker.Topic{{Name: f.topic}}, Ordered: true, DrainTimeout: time.Second,
				Share: func(string) (broker.Share, <-chan struct{}) {
					return broker.Share{Weight: 1, Turns: 1, Want: 1, Max: 1}, nil
				},
				Logger: slog.New(slog.DiscardHandler),
			}, sink)
		}()
		testkit.Wait(t, "a claim", func() bool { return len(sink.opened) > 0 })
		c := <-sink.opened
		testkit.Equal(t, "it keeps a marker", c.info.KeepsMarker, true)
		testkit.Equal(t, "the marker", string(c.info.Marker), string(want))
		c.source.Mark(ctx, []byte("one that is replaced"))
		c.source.Mark(ctx, next)
		want = next
		stop()
		testkit.Must(t, <-result)
	}
}
