package rocketmq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// reset moves the group to a time in Unix milliseconds, or with -1 to the end.
func reset(tp *scenario.Topic, to string) {
	harness.Control(tp.T, "admin", "resetOffsetByTime", "-g", tp.Name, "-t", tp.Name, "-s", to)
}

func TestAResetByMqadminRepeatsInOrder(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("a", 0), testkit.Event("a", 1))
	var inbox testkit.Inbox
	testkit.Start(t, tp.Config(inbox.Handle))
	testkit.Wait(t, "the offset to pass", func() bool { return position(tp) == 2 })

	reset(tp, "0")
	inbox.Await(t, 4)
	tp.Publish(testkit.Event("a", 2))
	testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 5)), "a#0 a#1 a#0 a#1 a#2")
}

// A member whose buffer is full does not pull, and the pull of a DescribeGroup may take the reset first.
func TestAResetByMqadminSkipsWhatIsStuck(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	stuck, _ := testkit.Events(1, 200)
	tp.Publish(stuck...)
	var inbox testkit.Inbox
	cfg := tp.Config(func(ctx context.Context, m *weir.Message) error {
		if string(m.Key) == "k0" {
			return weir.Postpone(0)
		}
		return inbox.Handle(ctx, m)
	})
	cfg.MaxBufferedMessages = 10
	cfg.NoParking = true // so that the buffer stays full
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a full buffer", func() bool { return m.Sum().Buffered >= 10 && position(tp) == 0 })

	reset(tp, "-1")
	testkit.Wait(t, "the stuck messages to go", func() bool { return position(tp) == 200 && m.Sum().Buffered == 0 })
	tp.Publish(testkit.Event("a", 0))
	testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "a#0")
}

// RocketMQ 4.9 leaves a reset to the group's consumers if it has any, even if none of them holds the queue.
func TestAResetByMqadminReachesADrainedGroup(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("a", 0), testkit.Event("a", 1))
	m := testkit.Start(t, tp.Config(testkit.Succeed))
	testkit.Wait(t, "the offset to pass", func() bool { return position(tp) == 2 })
	control := tp.Broker.(broker.Controller).Control(tp.Name, "")
	defer control.Close()
	testkit.Wait(t, "the command to be stored", func() bool {
		_, err := fleet.Send(t.Context(), control, fleet.Command{Mode: fleet.Drain})
		return err == nil
	})
	testkit.Wait(t, "the drain", func() bool { return len(m.Stats().Claims) == 0 })

	reset(tp, "0")
	testkit.Wait(t, "the offset to move back", func() bool { return position(tp) == 0 })
}

func TestASeekOverridesAnEarlierReset(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("a", 0), testkit.Event("a", 1))
	m := testkit.Start(t, tp.Config(testkit.Succeed))
	testkit.Wait(t, "the offset to pass", func() bool { return position(tp) == 2 })
	m.Stop()

	// With no lag left, no DescribeGroup pulls, so a 5.x broker keeps this reset for the group's next pull.
	reset(tp, "-1")
	testkit.Wait(t, "the seek", func() bool {
		return tp.Broker.(ops.Seeker).Seek(t.Context(), tp.Name, []ops.Position{{Topic: tp.Name, Offset: 1}}) == nil
	})
	testkit.Equal(t, "position", position(tp), 1)
}

func TestDoctorsAdviceEmptiesTheRetryTopic(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	retry := "%RETRY%" + tp.Name
	first := testkit.Start(t, tp.Config(testkit.Succeed)) // the broker creates the topic for a group that joins
	first.WaitReady(t)
	first.Stop()
	testkit.Wait(t, "the retry topic", func() bool {
		return tp.Broker.Publish(t.Context(), retry, []broker.Message{testkit.Event("a", 0)}) == nil
	})
	advice := func() string {
		findings, err := tp.Broker.(ops.Diagnoser).Diagnose(t.Context(), ops.Target{Group: tp.Name})
		testkit.Must(t, err)
		return fmt.Sprint(findings)
	}
	testkit.Wait(t, "the advice", func() bool { return strings.Contains(advice(), retry) })

	cfg := tp.Config(func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) })
	cfg.Topics = []string{retry, tp.Name}
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })
	testkit.Contains(t, harness.Run(t, "", harness.Binary(), "dlq", "list", "--group", tp.Name, "--topic", retry), "permanent")
	testkit.Wait(t, "the advice to go", func() bool { return !strings.Contains(advice(), retry) })
}

// Earlier releases gave the dead letters of a retry topic such a name by default.
func TestDeadLettersUnderARetryTopicsNameCanBeRead(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	tp.Publish(testkit.Event("a", 0))
	cfg := tp.Config(func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) })
	cfg.DeadLetter = "%RETRY%" + tp.Name + "-dlq"
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })
	testkit.Contains(t, harness.Run(t, "", harness.Binary(), "dlq", "list", "--group", tp.Name, "--topic", tp.Name, "--dead-letter", cfg.DeadLetter), "permanent")
}
