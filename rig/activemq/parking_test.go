package activemq_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func unordered(cfg weir.Config) weir.Config {
	cfg.Order = weir.OrderNone
	return cfg
}

func reject(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) }

func hasAdopted(m *testkit.Member) bool {
	return slices.ContainsFunc(m.Stats().Claims, func(c weir.ClaimStats) bool { return c.Partition != 0 })
}

func TestAParkedKeyKeepsItsOrderAndItsTypes(t *testing.T) {
	t.Parallel()
	withAndWithoutManagement(t, func(t *testing.T, tp *scenario.Topic, host string) {
		tp.Publish(testkit.Event("bad", 0))
		conn, err := amqp.Dial(t.Context(), "amqp://"+host, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
		testkit.Must(t, err)
		s, err := conn.NewSession(t.Context(), nil)
		testkit.Must(t, err)
		sender, err := s.NewSender(t.Context(), tp.Name, &amqp.SenderOptions{TargetCapabilities: []string{"queue"}})
		testkit.Must(t, err)
		testkit.Must(t, sender.Send(t.Context(), &amqp.Message{
			Header: &amqp.MessageHeader{Durable: true, Priority: 4}, Properties: &amqp.MessageProperties{GroupID: new("bad")},
			ApplicationProperties: map[string]any{"length": int32(7)}, Value: map[string]any{"count": int64(3)},
		}, nil))
		tp.Park(tp.Failing("bad"), 2)

		// What comes back from the log is made a dead letter, where another program can see its types.
		m := testkit.Start(t, tp.Config(reject))
		testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 2 })
		letters, err := s.NewReceiver(t.Context(), tp.Name+".dlq", &amqp.ReceiverOptions{SourceCapabilities: []string{"queue"}, Credit: 2})
		testkit.Must(t, err)
		_, err = letters.Receive(t.Context(), nil)
		testkit.Must(t, err)
		second, err := letters.Receive(t.Context(), nil)
		testkit.Must(t, err, conn.Close())
		length, _ := second.ApplicationProperties["length"].(int32)
		body, _ := second.Value.(map[string]any)
		count, _ := body["count"].(int64)
		testkit.Equal(t, "the integer among the headers", length, 7)
		testkit.Equal(t, "the integer in the map", count, 3)
	})
}

func TestTheLogOfAMemberThatHasLeftIsAdopted(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("bad", 0))
	leaving := testkit.Start(t, unordered(tp.Failing("bad")))
	tp.Blame(leaving)
	var inbox testkit.Inbox
	staying := testkit.Start(t, unordered(tp.Config(inbox.Handle)))
	testkit.Wait(t, "the second member's claim", func() bool { return len(staying.Stats().Claims) == 1 })
	leaving.Stop()
	testkit.Equal(t, "messages in the queue", count(tp, tp.Name), 0)

	adopted := inbox.Await(t, 1)
	testkit.Equal(t, "what the other member runs", testkit.Names(adopted), "bad#0")
	testkit.Equal(t, "it has kept its attempts", adopted[0].Attempt > 3, true)
	testkit.Wait(t, "the empty log to be let go", func() bool { return !hasAdopted(staying) })
	testkit.Equal(t, "parked messages", tp.Parked(), 0)
}

func TestAnUnorderedMemberFinishesWhatAnOrderedOneHasParked(t *testing.T) {
	t.Parallel()
	withAndWithoutManagement(t, func(t *testing.T, tp *scenario.Topic, _ string) {
		tp.Publish(testkit.Event("bad", 0), testkit.Event("bad", 1))
		tp.Park(tp.Failing("bad"), 2)
		var inbox testkit.Inbox
		m := testkit.Start(t, unordered(tp.Config(inbox.Handle)))
		testkit.Equal(t, "what has run", testkit.Names(inbox.Await(t, 2)), "bad#0 bad#1")
		testkit.Wait(t, "the empty log to be let go", func() bool { return !hasAdopted(m) })
		testkit.Equal(t, "parked messages", tp.Parked(), 0)
	})
}

func TestAnAdopterMakesWayForAnOrderedMember(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("bad", 0), testkit.Event("bad", 1))
	tp.Park(tp.Failing("bad"), 2)
	adopter := testkit.Start(t, unordered(tp.Failing("bad")))
	testkit.Wait(t, "the adoption", func() bool { return hasAdopted(adopter) })

	var inbox testkit.Inbox
	testkit.Start(t, tp.Config(inbox.Handle))
	testkit.Wait(t, "the adopter to let go", func() bool { return !hasAdopted(adopter) })
	adopter.Stop()
	testkit.Equal(t, "what the ordered member runs", testkit.Names(inbox.Await(t, 2)), "bad#0 bad#1")
}

func TestMembersThatShareGroupsFinishWhatIsParkedFirst(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("bad", 0), testkit.Event("bad", 1))
	tp.Park(tp.Failing("bad"), 2)
	tp.Publish(testkit.Event("bad", 2))
	var inbox testkit.Inbox
	m := testkit.Start(t, tp.Via(harness.URL()+"?share_groups=true").Config(inbox.Handle))
	testkit.Equal(t, "what has run", testkit.Names(inbox.Await(t, 3)), "bad#0 bad#1 bad#2")
	testkit.Wait(t, "the warning", func() bool { return m.Log.Has("so nothing is parked") })
}

func TestNothingIsParkedForAnotherProgramToPass(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("bad", 0))
	m := testkit.Start(t, tp.Failing("bad"))
	tp.Blame(m)
	_, err := session(t).NewReceiver(t.Context(), tp.Name, &amqp.ReceiverOptions{SourceCapabilities: []string{"queue"}})
	testkit.Must(t, err)
	testkit.Wait(t, "the member to give way", func() bool { return m.Log.Has("standing by") })
	testkit.Equal(t, "parked messages", tp.Parked(), 0)
}

// failAndReplayWhileIdle makes a dead letter of a#0, and replays that once no member runs, with a#1 in the queue.
func failAndReplayWhileIdle(tp *scenario.Topic) {
	t := tp.T
	tp.Publish(testkit.Event("a", 0))
	m := testkit.Start(t, tp.Config(reject))
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })
	m.Stop()
	tp.Publish(testkit.Event("a", 1))
	box, err := dlq.Open(tp.Broker, tp.Name, []broker.Topic{{Name: tp.Name, DeadLetter: tp.Name + ".dlq"}})
	testkit.Must(t, err)
	_, err = box.Replay(t.Context(), dlq.Filter{}, func(dlq.Listing) {})
	testkit.Must(t, err)
}

func TestAReplayWhileNoMemberRunsComesFirst(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	failAndReplayWhileIdle(tp)
	var inbox testkit.Inbox
	testkit.Start(t, tp.Config(inbox.Handle))
	testkit.Equal(t, "what has run", testkit.Names(inbox.Await(t, 2)), "a#0 a#1")
}

func TestAnUnorderedMemberGetsTheReplaysOfAnOrderedOne(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	failAndReplayWhileIdle(tp)
	testkit.Equal(t, "messages in the retry queue", count(tp, tp.Name+".weir.retry"), 1)
	var inbox testkit.Inbox
	testkit.Start(t, unordered(tp.Config(inbox.Handle)))
	testkit.Contains(t, testkit.Names(inbox.Await(t, 2)), "a#0", "a#1")
}
