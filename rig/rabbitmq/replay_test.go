package rabbitmq_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/oncall"
)

// The cart's messages are created, paid, and many that must follow. The shop refuses paid until it is replayed.
func TestASkippedMessageIsReplayedInItsPlace(t *testing.T) {
	t.Parallel()
	const cart, cartMessages, others = "cart", 40, 40
	for name, c := range map[string]struct {
		args    amqp.Table // nil for shards
		flags   []string
		parked  bool
		restart bool
	}{
		"in memory":                {args: kinds["quorum"], flags: []string{"--no-parking"}},
		"parked":                   {args: kinds["classic"], flags: []string{"--prefetch", "8"}, parked: true},
		"parked, with a new owner": {args: kinds["quorum"], flags: []string{"--prefetch", "8"}, parked: true, restart: true},
		"parked on a shard":        {flags: []string{"--prefetch", "8", "--shards", "2", "--key", "header:weir-key"}, parked: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := nameQueue(t)
			flags := append([]string{"--attempts", "100000", "--max-backoff", "2s"}, c.flags...)
			if c.args == nil {
				flags = append(flags, "--bind", "amq.topic:"+q.name)
				t.Cleanup(func() { testkit.Must(t, q.broker.(ops.Remover).Remove(context.Background(), q.name, q.name)) })
			} else {
				declare(t, q.name, c.args)
			}
			s := shopOn(q)
			member := s.Member("one", flags...)

			var orders []oncall.Order
			published := map[string]int{cart: cartMessages}
			for i := range cartMessages {
				other := fmt.Sprint("other", i)
				orders = append(orders, oncall.Order{Key: cart, Seq: i}, oncall.Order{Key: other})
				published[other] = 1
			}
			orders[2].Status = http.StatusInternalServerError
			s.Publish(orders...)
			testkit.Wait(t, "all but the cart", func() bool { return s.Record.Done() == 1+others })
			if c.parked {
				testkit.Wait(t, "the cart to be parked", func() bool { return q.storedMessages() == cartMessages-1 })
			}
			s.AwaitStatus("the cart to be stuck", func(now *status.Status) bool { return len(now.Stuck) == 1 })

			s.Expect(0, "pause", "confirmed by 1 member")
			s.Expect(0, "skip --yes --key "+cart, "Skipped")
			s.AwaitStatus("its dead letter", func(now *status.Status) bool { return now.DeadLetters != nil && *now.DeadLetters == 1 })
			if c.restart {
				member.Stop(t)
			}
			s.Expect(0, "dlq replay --yes", "replayed 1")
			if c.restart {
				s.Member("two", flags...)
			}
			s.Expect(0, "resume")

			testkit.Wait(t, "every message", func() bool { return s.Record.Done() == len(orders) })
			h := history.History{Published: published, Attempts: s.Record.Attempts()}
			testkit.Must(t, h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
		})
	}
}
