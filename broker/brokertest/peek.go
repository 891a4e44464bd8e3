package brokertest

import (
	"errors"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
)

// peek returns what Peek shows of all partitions.
func (f *fixture) peek(t *testing.T, topic string, n int) (all []*weir.Message, err error) {
	err = f.broker.(ops.Peeker).Peek(t.Context(), topic, n, func(partition []broker.Message) {
		for i := range partition {
			all = append(all, &partition[i])
		}
	})
	return all, err
}

// awaitPeek peeks until the result is as expected. RocketMQ confirms a message a moment before it can be read.
func (f *fixture) awaitPeek(t *testing.T, n int, isExpected func([]*weir.Message) bool) (shown []*weir.Message) {
	testkit.Wait(t, "a peek to show what was published", func() bool {
		var err error
		shown, err = f.peek(t, f.topic, n)
		testkit.Must(t, err)
		return isExpected(shown)
	})
	return shown
}

func peekChangesNothing(t *testing.T, f *fixture) {
	// If the first call created the topic, the second would find it.
	for range 2 {
		_, err := f.peek(t, f.topic, 3)
		testkit.Equal(t, "a missing topic is an error", errors.Is(err, broker.ErrNoDestination), true)
	}
	f.createTopic(t, f.topic, 1)
	none, err := f.peek(t, f.topic, 3)
	testkit.Must(t, err)
	testkit.Equal(t, "an empty topic", testkit.Names(none), "")

	f.publish(t, testkit.Event("old", 0))
	testkit.Equal(t, "before the peek", f.remaining(t), "old#0")
	msgs := make([]broker.Message, 5)
	for i := range msgs {
		msgs[i] = testkit.Event("a", i)
		msgs[i].Headers = append(msgs[i].Headers, broker.Header{Name: "kind", Value: []byte("paid")})
	}
	f.publish(t, msgs...)

	const unread = "a#0 a#1 a#2 a#3 a#4"
	want := "a#0 a#1 a#2"
	if f.broker.Traits().Log {
		want = "a#2 a#3 a#4"
	}
	f.awaitPeek(t, 3, func(shown []*weir.Message) bool { return testkit.Names(shown) == want })
	for range 2 {
		shown, err := f.peek(t, f.topic, 3)
		testkit.Must(t, err)
		testkit.Equal(t, "shown", testkit.Names(shown), want)
		testkit.Equal(t, "topic, key and header", shown[0].Topic+" "+string(shown[0].Key)+" "+testkit.Header(shown[0], "kind"), f.topic+" a paid")
	}
	testkit.Equal(t, "after the peek", f.remaining(t), unread)
}

func peekSeesEachPartition(t *testing.T, f *fixture) {
	msgs, _ := testkit.Events(12, 2)
	f.fill(t, 3, msgs...)
	shown := f.awaitPeek(t, ops.MaxPeek, func(shown []*weir.Message) bool { return len(shown) == len(msgs) })

	// A member gives each message the same place.
	var inbox testkit.Inbox
	testkit.Start(t, f.config(inbox.Handle))
	places := map[string][2]int64{}
	for _, m := range inbox.Await(t, len(msgs)) {
		places[string(m.Value)] = [2]int64{int64(m.Partition), m.Offset}
	}
	for _, m := range shown {
		testkit.Equal(t, "the place of "+string(m.Value), [2]int64{int64(m.Partition), m.Offset}, places[string(m.Value)])
	}
}
