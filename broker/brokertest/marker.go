package brokertest

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// An idleSink is a Sink that takes claims, and no messages.
type idleSink struct{ opened chan *idleClaim }

func (s idleSink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	c := &idleClaim{info: info, source: source, ended: make(chan struct{})}
	source.Credit(broker.Credit{})
	s.opened <- c
	return c
}

func (idleSink) Waiting(string, error)                       {}
func (idleSink) Shards(string, int)                          {}
func (idleSink) Began(string, broker.Start, int64)           {}
func (idleSink) PermissionMissing(broker.Use, string, error) {}
func (idleSink) EmptyPoll()                                  {}
func (idleSink) Rebalanced()                                 {}
func (idleSink) Missed(string, int32, int64)                 {}

type idleClaim struct {
	info   broker.ClaimInfo
	source broker.Source
	end    sync.Once
	ended  chan struct{}
}

func (*idleClaim) Deliver([]broker.Message)        {}
func (*idleClaim) DeliverReplays([]broker.Message) {}
func (*idleClaim) Foreign(bool)                    {}
func (*idleClaim) Confirm(time.Time)               {}
func (*idleClaim) Backlog(int64)                   {}
func (*idleClaim) Crowded()                        {}
func (c *idleClaim) Revoke()                       { c.end.Do(func() { close(c.ended) }) }
func (c *idleClaim) Lose(error)                    { c.Revoke() }
func (c *idleClaim) Ended() <-chan struct{}        { return c.ended }

// claimIdly takes a claim on a topic. The function that it returns lets go of that.
func claimIdly(t *testing.T, b broker.Broker, topic string, ordered bool) (c *idleClaim, release func()) {
	ctx, stop := context.WithCancel(t.Context())
	sink := idleSink{make(chan *idleClaim, 8)}
	result := make(chan error, 1)
	go func() {
		result <- b.Consume(ctx, broker.Subscription{
			Group: topic, Member: testkit.Name(), Topics: []broker.Topic{{Name: topic}}, Ordered: ordered, DrainTimeout: time.Second,
			Share: func(string) (broker.Share, <-chan struct{}) {
				return broker.Share{Weight: 1, Turns: 1, Want: 1, Max: 1}, nil
			},
			Logger: slog.New(slog.DiscardHandler),
		}, sink)
	}()
	testkit.Wait(t, "a claim", func() bool { return len(sink.opened) > 0 })
	return <-sink.opened, func() {
		stop()
		testkit.Must(t, <-result)
	}
}

// MarkerOf returns the marker that a member finds on a topic, in the group of the same name. It is for a driver's tests of stored formats.
func MarkerOf(t *testing.T, b broker.Broker, topic string, ordered bool) []byte {
	c, release := claimIdly(t, b, topic, ordered)
	release()
	return c.info.Marker
}

func markerOutlivesClaim(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0))
	var want []byte
	for _, next := range [][]byte{noise(broker.MaxMarker), nil, nil} {
		c, release := claimIdly(t, f.broker, f.topic, true)
		testkit.Equal(t, "it keeps a marker", c.info.KeepsMarker, true)
		testkit.Equal(t, "the marker", string(c.info.Marker), string(want))
		c.source.Mark(t.Context(), []byte("one that is replaced"))
		c.source.Mark(t.Context(), next)
		want = next
		release()
	}
}
