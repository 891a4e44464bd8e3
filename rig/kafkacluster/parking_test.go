package kafkacluster_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const (
	badKey      = "bad"
	healthyKeys = 50

	// A round is one message of each healthy key, each followed by badPerHealthy of the bad key.
	badPerHealthy = 10
)

// A flood is a topic on which one key fails until it is mended, and has most of the messages.
type flood struct {
	*cluster
	topic   string
	broker  broker.Broker
	service *harness.Service
	mended  atomic.Bool

	members   map[string]*harness.Process // those that run, by name
	started   int
	published map[string]int
}

func newFlood(t *testing.T) *flood {
	f := &flood{cluster: openCluster(t), broker: harness.Open(t, harness.URL()), members: map[string]*harness.Process{}, published: map[string]int{}}
	f.topic = f.newSource()
	f.service = harness.Serve(t, func(_ context.Context, m history.Message) int {
		if m.Key == badKey && !f.mended.Load() {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	return f
}

// addMember starts a member that never gives a message up, and whose buffer the bad key would soon fill.
func (f *flood) addMember() {
	f.started++
	name := fmt.Sprint("m", f.started)
	f.members[name] = harness.Weir(f.t, "run", "--topic", f.topic, "--group", f.topic, "--http", f.service.URL+name,
		"--attempts", "100000", "--max-backoff", "2s", "--buffer", fmt.Sprint(harness.Scaled(64_000, 200), "KB"))
}

// replaceOwner kills the member that last tried the bad key, and starts another.
func (f *flood) replaceOwner() {
	var owner string
	testkit.Wait(f.t, "a live member to try the bad key", func() bool {
		for _, a := range f.service.Attempts() {
			if a.Key == badKey {
				owner = a.Member
			}
		}
		return f.members[owner] != nil
	})
	f.members[owner].Kill()
	delete(f.members, owner)
	f.addMember()
}

func (f *flood) stopMembers() {
	for _, member := range f.members {
		member.Stop(f.t)
	}
	clear(f.members)
}

// publish sends rounds, with pauses that keep it going for a while.
func (f *flood) publish(rounds int) error {
	for range rounds {
		var msgs []broker.Message
		for k := range healthyKeys {
			for _, key := range append(slices.Repeat([]string{badKey}, badPerHealthy), fmt.Sprint("k", k)) {
				msgs = append(msgs, testkit.Event(key, f.published[key]))
				f.published[key]++
			}
		}
		if err := f.broker.Publish(f.t.Context(), f.topic, msgs); err != nil {
			return err
		}
		pause.For(f.t.Context(), 50*time.Millisecond)
	}
	return nil
}

// parked returns the partition that has parked messages, and their number. It is zero while that cannot be read.
func (f *flood) parked() (partition int32, messages int) {
	logs, _ := f.broker.(ops.ParkingStore).ParkingLogs(f.t.Context(), f.topic, f.topic)
	for _, log := range logs {
		if count, _ := parking.Totals(f.t.Context(), log); int(count.Messages) > messages {
			partition, messages = log.Partition, int(count.Messages)
		}
	}
	return partition, messages
}

// strike causes a fault while messages are being parked, and waits until all healthy ones are done in spite of it.
func (f *flood) strike(what string, rounds int, fault func(partition int32)) {
	_, before := f.parked()
	publishing := make(chan error, 1)
	go func() { publishing <- f.publish(rounds) }()
	var partition int32
	testkit.Wait(f.t, "more messages to be parked", func() bool {
		var now int
		partition, now = f.parked()
		return now > before
	})
	began := time.Now()
	fault(partition)
	testkit.Must(f.t, <-publishing)
	testkit.Wait(f.t, "the healthy messages after "+what, func() bool { return f.service.Done() == f.published[badKey]/badPerHealthy })
	f.t.Logf("%s: all healthy messages were done after %.1f s", what, time.Since(began).Seconds())
}

func TestAParkedKeyOutlivesMembersAndANode(t *testing.T) {
	if !fullSize() && os.Getenv("RIG_ALL") == "" {
		t.Skip("takes a minute; set RIG_ALL=1 or RIG_FULL=1")
	}
	f := newFlood(t)
	f.addMember()
	f.addMember()
	rounds := harness.Scaled(100, 12)
	f.strike("its owner was killed", rounds, func(int32) { f.replaceOwner() })

	parkedTopic := f.topic + "." + f.topic + ".parked"
	f.checkReplicatedAsSource(parkedTopic)
	actions := []string{"kill"}
	if fullSize() {
		actions = []string{"freeze", "kill"}
	}
	bringBack := func() {}
	for _, action := range actions {
		bringBack()
		f.awaitInSync()
		f.strike("the parked topic's leader was lost ("+action+"), and then the owner", rounds, func(partition int32) {
			bringBack = f.takeAway(action, f.leader(parkedTopic, partition))
			f.replaceOwner()
		})
	}

	// The node stays away, so what is read back comes from the other replicas.
	f.stopMembers()
	_, parked := f.parked()
	f.mended.Store(true)
	began := time.Now()
	f.addMember()
	f.addMember()
	bad := f.published[badKey]
	total := bad + bad/badPerHealthy
	testkit.WaitUpTo(t, 10*time.Minute, "the bad key's messages", func() bool { return f.service.Done() == total })
	took := time.Since(began)
	f.stopMembers()
	_, left := f.parked()
	testkit.Equal(t, "messages that are still parked", left, 0)

	h := history.History{Published: maps.Clone(f.published), Attempts: f.service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	h.Attempts = slices.DeleteFunc(h.Attempts, func(a history.Attempt) bool { return !a.OK })
	t.Logf("%d of %d bad messages were parked, and all ran within %.1f s of the restart; %d of %d messages were repeated",
		parked, bad, took.Seconds(), len(h.Attempts)-total, total)
	h.Attempts = slices.DeleteFunc(h.Attempts, func(a history.Attempt) bool { return a.Key != badKey })
	testkit.Must(t, h.NoRepeats())
}
