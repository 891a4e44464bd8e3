package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/seek"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// startHolding starts a member that holds every key.
func startHolding(t *testing.T, b broker.Broker) *testkit.Member {
	return testkit.Start(t, weir.Config{Broker: b, TopicPattern: "tenant-.*", Group: "g", OnExhausted: weir.ExhaustedHold, Handler: func(context.Context, *weir.Message) error {
		return weir.Permanent(errors.New("no rule for it"))
	}})
}

func TestParkedMessagesOfDeletedTopicAreNamed(t *testing.T) {
	t.Parallel()
	_, b := start(t)
	ctx := t.Context()
	create := func(partitions int) {
		testkit.Must(t, b.Ensure(ctx, broker.Destination{Name: "tenant-gone", Partitions: partitions}))
	}
	create(3)
	testkit.Must(t, b.Ensure(ctx, broker.Destination{Name: "tenant-a", Partitions: 1}))
	// The key is on partition 2.
	testkit.Must(t, b.Publish(ctx, "tenant-gone", []broker.Message{testkit.Event("inv0", 0), testkit.Event("inv0", 1), testkit.Event("inv0", 2)}))
	m := startHolding(t, b)
	testkit.Wait(t, "the key to be parked", func() bool { return m.Sum().ParkedMessages == 3 })
	monitor := status.Open(status.Target{Broker: b, Group: "g"})
	defer monitor.Close()
	one := keys.Request{Action: fleet.DeadLetterAll, Filter: keys.Filter{Key: new("inv0")}}
	many := keys.Request{Action: fleet.DeadLetterAll, Filter: keys.Filter{Error: "no rule"}}

	isNamed := func(what, fix string) {
		t.Helper()
		testkit.Wait(t, "the member's warning", func() bool { return m.Log.Has(fix) })
		testkit.Wait(t, "the status", func() bool {
			s, err := monitor.Look(ctx)
			return err == nil && s.Verdict == status.Degraded && s.Summary == "3 parked messages of 1 key cannot run, since topic tenant-gone "+what
		})
		client, err := keys.Open(ctx, monitor)
		testkit.Must(t, err)
		listing, err := client.List(ctx, keys.Filter{}, 10)
		testkit.Must(t, err)
		testkit.Equal(t, "listed messages", listing.Messages, 3)
		testkit.Contains(t, fmt.Sprint(listing.Orphaned), what, fix)
		for _, request := range []keys.Request{one, many} {
			_, err = client.Preview(ctx, request)
			testkit.Contains(t, fmt.Sprint(err), "nothing was changed", what, fix)
		}
	}
	testkit.Must(t, b.Remove(ctx, "tenant-gone", "nobody"))
	isNamed("has been deleted", "Create the topic again with at least 3 partitions")
	narrowed := status.Open(status.Target{Broker: b, Group: "g", Topics: []string{"tenant-a"}})
	defer narrowed.Close()
	others, err := narrowed.Orphans(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "orphans of another tenant", len(others), 0)

	create(1)
	isNamed("has been made again with only 1 partition", "Give the topic at least 3 partitions")

	testkit.Must(t, b.Remove(ctx, "tenant-gone", "nobody"))
	create(3)
	testkit.Wait(t, "the dead letters", func() bool {
		client, err := keys.Open(ctx, monitor)
		testkit.Must(t, err)
		if preview, err := client.Preview(ctx, one); err == nil {
			_, _ = client.Apply(ctx, preview.Plan) // it is refused while the new owner tries the key
		}
		return m.DeadLetters() == 3
	})
	testkit.Wait(t, "the deleted topic to leave nothing", func() bool { return m.Sum().ParkedMessages == 0 })
}

func TestSeekDiscardsParkedMessagesOfDeletedTopic(t *testing.T) {
	t.Parallel()
	_, b := start(t)
	ctx := t.Context()
	addTenants(t, b, 1)
	m := startHolding(t, b)
	testkit.Wait(t, "the key to be parked", func() bool { return m.Sum().ParkedMessages == 2 })
	m.Stop()
	testkit.Must(t, b.Remove(ctx, "tenant-0", "nobody"))
	monitor := status.Open(status.Target{Broker: b, Group: "g"})
	defer monitor.Close()
	s, err := monitor.Look(ctx)
	testkit.Contains(t, fmt.Sprint(s.Findings, err), "2 parked messages of 1 key cannot run")

	testkit.Must(t, b.Ensure(ctx, broker.Destination{Name: "tenant-0", Partitions: 1}))
	preview, err := seek.NewPreview(ctx, b, seek.Request{Group: "g", Topics: []string{"tenant-0"}, Goal: seek.Goal{Start: weir.StartLatest()}})
	testkit.Must(t, err)
	testkit.Equal(t, "parked", preview.Parked, seek.Parked{Keys: 1, Messages: 2, Expired: 2})
	testkit.Must(t, preview.Apply(ctx, b, "g"), b.Remove(ctx, "tenant-0", "nobody"))
	orphans, err := b.Orphans(ctx, "g")
	testkit.Must(t, err)
	testkit.Equal(t, "orphans afterwards", len(orphans), 0)
}
