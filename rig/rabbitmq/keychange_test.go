package rabbitmq_test

import (
	"context"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func TestAnOrderedMemberRefusesToPassMessagesThatWereParkedWithoutOrder(t *testing.T) {
	t.Parallel()
	x := newMix(newQueue(t, kinds["quorum"]))
	x.publishRounds(3 * smallPrefetch)
	unordered := x.memberConfig()
	unordered.Key = nil
	m := testkit.Start(t, unordered)
	testkit.Wait(t, "the healthy messages", func() bool { return x.Done() == x.healthy() })
	m.Stop()

	x.publishRounds(1)
	refusal := testkit.RunError(t, x.memberConfig())
	testkit.Contains(t, refusal.Error(), `"`+x.name+`.weir.parked.1"`, "without --key", "weir keys list")

	// Once that advice has been followed, it starts.
	x.finish(unordered)
	x.publishRounds(1)
	h := x.finish(x.memberConfig())
	testkit.Must(t, h.NoLoss(), h.NoRepeats())
}

func TestAnUnorderedMemberFirstFinishesMessagesThatWereParkedInOrder(t *testing.T) {
	t.Parallel()
	x := newMix(newQueue(t, kinds["quorum"]))
	x.publishRounds(2 * smallPrefetch)
	m := testkit.Start(t, x.memberConfig())
	x.awaitParked(m, x.bad())
	m.Stop()
	parked := x.bad()

	x.publishRounds(1)
	x.mended.Store(true)
	unordered := x.memberConfig()
	unordered.Key = nil
	m = testkit.Start(t, unordered)
	testkit.Wait(t, "the newest message", func() bool { return x.Succeeded(history.Message{Key: badKey, Seq: parked}) })
	testkit.Equal(t, "the parked ones ran before it", x.Succeeded(history.Message{Key: badKey, Seq: parked - 1}), true)
	testkit.Contains(t, m.Log.String(), "parked under --key")
	testkit.Wait(t, "every message", func() bool { return x.Done() == x.bad()+x.healthy() })
	testkit.Wait(t, "the member to let go of the ordered lock", func() bool { return consumersOf(t, x.name+".weir.lock.v2") == 0 })
	m.Stop()

	h := history.History{Published: x.published, Attempts: x.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	testkit.Equal(t, "messages that are still parked", x.storedMessages(), 0)
}

// In a rolling deploy, the old member can park a key after the new one has started.
func TestAnUnorderedMemberAdoptsWhatAnOrderedOneParksAsItLeaves(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	deployed := make(chan struct{})
	old := testkit.Start(t, q.config(func(ctx context.Context, _ *weir.Message) error {
		select {
		case <-deployed:
		case <-ctx.Done():
		}
		return weir.Postpone(time.Hour)
	}))
	testkit.Wait(t, "the message to run", func() bool { return old.Sum().Running == 1 })
	unordered := q.config(testkit.Succeed)
	unordered.Key = nil
	m := testkit.Start(t, unordered)
	m.WaitReady(t)
	close(deployed)
	testkit.Wait(t, "the message to be parked", func() bool { return q.storedMessages() == 1 })
	old.Stop()

	testkit.Wait(t, "the new member to have the parked message", func() bool { return parkedBy(m) == 1 })
}

// parkOneMessage returns a queue whose only message an ordered member has parked for an hour.
func parkOneMessage(t *testing.T) *queue {
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	m := testkit.Start(t, q.config(func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) }))
	testkit.Wait(t, "the message to be parked", func() bool { return parkedBy(m) == 1 })
	m.Stop()
	return q
}

// The ordered lock is deleted too, as someone might who tidies up after the change.
func TestAnOperatorGivesUpTheOrderedKeysThatAnUnorderedMemberWaitsFor(t *testing.T) {
	t.Parallel()
	q := parkOneMessage(t)
	onChannel(t, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(q.name+".weir.lock.v2", false, false, false)
		return err
	})
	q.publish(testkit.Event("b", 0))
	var inbox testkit.Inbox
	unordered := q.config(inbox.Handle)
	unordered.Key = nil
	m := testkit.Start(t, unordered)
	testkit.Wait(t, "the adoption", func() bool { return parkedBy(m) == 1 })
	testkit.Wait(t, "the key to be given up", func() bool {
		return harness.Weir(t, "keys", "dead-letter", "a", "--queue", q.name, "--yes").Wait(t) == 0
	})
	testkit.Equal(t, "what has run", testkit.Names(inbox.Await(t, 1)), "b#0")
	testkit.Equal(t, "dead letters", m.DeadLetters(), 1)
}

// The permissions that weir setup grants would hide the old logs from a member.
func TestSetupRefusesAChangeOfOrderWhileMessagesAreParked(t *testing.T) {
	t.Parallel()
	q := parkOneMessage(t)
	same := harness.Weir(t, "setup", "--queue", q.name, "--key", "json:key")
	testkit.Equal(t, "exit code with the same flags", same.Wait(t), 0)
	changed := harness.Weir(t, "setup", "--queue", q.name)
	testkit.Equal(t, "exit code without --key", changed.Wait(t), 1)
	testkit.Contains(t, changed.Log.String(), "parked under --key")
}

// RabbitMQ 3.13 shows such a user that the other locks and logs exist, and 4.2 does not.
func TestAMemberWithThePermissionsOfSetupStartsAfterAChangeOfOrder(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	changes := []struct {
		flags  []string
		key    weir.Field
		hidden string // matches the locks and logs of the other order
	}{
		{[]string{"--key", "json:key"}, testkit.EventKey, `\.\d+`},
		{nil, nil, ""},
	}
	for _, change := range changes {
		testkit.Equal(t, "exit code of setup", harness.Weir(t, append([]string{"setup", "--queue", q.name}, change.flags...)...).Wait(t), 0)
	}
	for n, change := range changes {
		allowed := `^(?!.*\.weir\.(parked|lock\.v2)` + change.hidden + `$)`
		var inbox testkit.Inbox
		cfg := q.config(inbox.Handle)
		cfg.Key = change.key
		cfg.Broker = openURL(t, urlOfUser(t, "^$", allowed, allowed))
		q.publish(testkit.Event("a", n))
		m := testkit.Start(t, cfg)
		inbox.Await(t, 1)
		m.Stop()
	}
}
