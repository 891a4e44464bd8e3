package seek

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

// parkOne returns a group that has finished the keys k0 and k2, and parked k1, which has the offsets 1, 4 and 7 of nine.
func parkOne(t *testing.T) *memory.Broker {
	b := memory.New("t")
	msgs, _ := testkit.Events(3, 3)
	testkit.Must(t, b.Publish(t.Context(), "t", msgs))
	run(t, b, func(_ context.Context, m *weir.Message) error {
		if string(m.Key) == "k1" {
			return weir.Postpone(time.Hour)
		}
		return nil
	})
	return b
}

// run runs a member for longer than any delay.
func run(t *testing.T, b *memory.Broker, handler weir.Handler) {
	m := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: handler, Load: func() float64 { return 0 }})
	time.Sleep(time.Minute)
	m.Stop()
}

// rest returns the messages of k1 that a mended handler gets.
func rest(t *testing.T, b *memory.Broker) string {
	time.Sleep(time.Hour)
	var inbox testkit.Inbox
	run(t, b, inbox.Handle)
	return testkit.Names(slices.DeleteFunc(inbox.Messages(), func(m *weir.Message) bool { return string(m.Key) != "k1" }))
}

func previewOf(t *testing.T, b *memory.Broker, offset int64) *Preview {
	p, err := NewPreview(t.Context(), b, Request{Group: "g", Goal: Goal{Offsets: map[int32]int64{0: offset}}})
	testkit.Must(t, err)
	return p
}

func records(t *testing.T, b *memory.Broker) []broker.ParkingRecord {
	logs, err := b.ParkingLogs(t.Context(), "g", "t")
	testkit.Must(t, err)
	all, err := logs[0].Read(t.Context(), 0)
	testkit.Must(t, err)
	return all
}

func TestParkedMessagesCountAsUnfinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := parkOne(t)
		p := previewOf(t, b, 3)
		testkit.Equal(t, "the move", p.Moves[0], Move{
			Topic: "t", From: 9, To: 3, Undo: 1, Repeated: 4, Skipped: 1, Forgotten: 5, Parked: Parked{Keys: 1, Messages: 3, Reread: 2, Skipped: 1},
		})
		testkit.Contains(t, strings.Join(p.DescribeParked(), "\n"), "3 messages of 1 key", "2 messages: read again", "1 message: skipped")
		testkit.Must(t, p.Apply(t.Context(), b, "g"))
		testkit.Equal(t, "what runs", rest(t, b), "k1#1 k1#2")
	})
}

func TestTheUndoBringsParkedMessagesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := parkOne(t)
		p := previewOf(t, b, 9)
		testkit.Must(t, p.Apply(t.Context(), b, "g"))
		testkit.Equal(t, "skipped", p.Skipped, 3)
		testkit.Equal(t, "what runs", rest(t, b), "")
		testkit.Contains(t, p.UndoCommands("")[0], "--to 0=1 ")
		testkit.Must(t, previewOf(t, b, 1).Apply(t.Context(), b, "g"))
		testkit.Equal(t, "what runs after the undo", rest(t, b), "k1#0 k1#1 k1#2")
	})
}

func TestARefusedSeekKeepsWhatIsParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := parkOne(t)
		m := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: testkit.Succeed, Load: func() float64 { return 0 }})
		m.WaitReady(t)
		testkit.Contains(t, fmt.Sprint(previewOf(t, b, 9).Apply(t.Context(), b, "g")), "asks for partitions")
		m.Stop()
		b.FailPublishes(func(string) error { return broker.ErrDenied })
		testkit.Contains(t, fmt.Sprint(previewOf(t, b, 0).Apply(t.Context(), b, "g")), "no position was moved")
		b.FailPublishes(nil)
		testkit.Equal(t, "what runs", rest(t, b), "k1#0 k1#1 k1#2")
	})
}

func TestADamagedMessageIsNamedInThePreview(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := parkOne(t)
		for _, r := range records(t, b) {
			if i := bytes.Index(r.Data, testkit.Event("k1", 1).Value); i >= 0 {
				r.Data[i] ^= 1
			}
		}
		testkit.Equal(t, "parked", previewOf(t, b, 0).Parked, Parked{Keys: 1, Messages: 3, Reread: 2, Damaged: 1})
	})
}

func TestASeekIsTheWayOutOfAnUnreadableIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := parkOne(t)
		for _, r := range records(t, b) {
			r.Data[12] ^= 1
		}
		testkit.Equal(t, "what runs before", rest(t, b), "")
		p := previewOf(t, b, 0)
		testkit.Contains(t, strings.Join(p.DescribeParked(), "\n"), "gives them all up")
		testkit.Must(t, p.Apply(t.Context(), b, "g"))
		testkit.Equal(t, "what runs", rest(t, b), "k1#0 k1#1 k1#2")
	})
}

func TestKeyThatIsParkedAcrossTopicsNeedsASeekOnAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t", "u")
		testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
		testkit.Must(t, b.Publish(t.Context(), "u", []broker.Message{testkit.Event("a", 1)}))
		time.Sleep(time.Second)
		goal := Goal{Start: broker.Start{From: broker.FromTime, Time: time.Now()}}
		testkit.Must(t, b.Publish(t.Context(), "u", []broker.Message{testkit.Event("a", 2)}))
		m := testkit.Start(t, weir.Config{
			Broker: b, Topics: []string{"t", "u"}, Group: "g", Order: weir.OrderKeyAcrossTopics,
			Handler: func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) },
		})
		time.Sleep(time.Minute)
		m.Stop()

		req := Request{Group: "g", Topics: []string{"t"}, Goal: goal}
		_, err := NewPreview(t.Context(), b, req)
		testkit.Contains(t, fmt.Sprint(err), "parked messages would be lost", "seek on both topics together")
		req.Topics = []string{"t", "u"}
		p, err := NewPreview(t.Context(), b, req)
		testkit.Must(t, err)
		testkit.Equal(t, "the first topic's", p.Moves[0].Parked, Parked{Keys: 1, Messages: 1, Skipped: 1})
		testkit.Equal(t, "the second topic's", p.Moves[1].Parked, Parked{Messages: 2, Skipped: 1, Reread: 1})
		testkit.Equal(t, "its undo", p.Moves[1].Undo, 0)
	})
}
