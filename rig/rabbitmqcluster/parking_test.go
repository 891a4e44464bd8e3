package rabbitmqcluster_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

const (
	badKey      = "bad"
	healthyKeys = 50
)

// A flood is a queue on which one key fails until it is mended. Each round has one message of each healthy key.
type flood struct {
	name        string
	ordered     bool
	badPerRound int
	flags       []string

	t         *testing.T
	queue     string
	broker    broker.Broker // on the steady node
	service   *harness.Service
	mended    atomic.Bool
	members   map[string]*harness.Process // those that run, by name
	started   int
	published map[string]int
}

func (f *flood) start(t *testing.T) {
	f.t = t
	f.queue = declare(t, steadyNode, amqp.Table{"x-queue-type": "quorum"})
	f.broker = harness.Open(t, urlOf(steadyNode))
	f.members = map[string]*harness.Process{}
	f.published = map[string]int{}
	f.service = harness.Serve(t, func(_ context.Context, m history.Message) int {
		if m.Key == badKey && !f.mended.Load() {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	f.addMember()
	f.addMember()
}

// addMember starts a member that never gives a message up.
func (f *flood) addMember() {
	f.started++
	name := fmt.Sprint("m", f.started)
	args := []string{"run", "--queue", f.queue, "--http", f.service.URL + name, "--attempts", "100000", "--max-backoff", "2s"}
	if f.ordered {
		args = append(args, "--key", "json:key")
	}
	f.members[name] = harness.Weir(f.t, slices.Concat(args, f.flags)...)
}

// replaceOwner kills the member that last tried the bad key, and starts another.
func (f *flood) replaceOwner() {
	var owner string
	testkit.Wait(f.t, f.name+": a live member to try the bad key", func() bool {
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

// publish sends rounds until struck ends, and then some more.
func (f *flood) publish(struck context.Context) error {
	for left := harness.Scaled(100, 10); left > 0; {
		if err := f.broker.Publish(f.t.Context(), f.queue, f.nextRound()); err != nil {
			return err
		}
		if !pause.For(struck, 20*time.Millisecond) {
			left--
		}
	}
	return nil
}

// nextRound spreads the bad messages evenly among the healthy ones.
func (f *flood) nextRound() (msgs []broker.Message) {
	add := func(key string) {
		msgs = append(msgs, testkit.Event(key, f.published[key]))
		f.published[key]++
	}
	bad := 0
	for k := range healthyKeys {
		for ; bad < (k+1)*f.badPerRound/healthyKeys; bad++ {
			add(badKey)
		}
		add(fmt.Sprint("k", k))
	}
	return msgs
}

func (f *flood) healthy() int { return healthyKeys * f.published["k0"] }

// parked counts the messages in the queue's parking logs. It leaves out a log that cannot be read now.
func (f *flood) parked() (messages int) {
	logs, _ := f.broker.(ops.ParkingStore).ParkingLogs(f.t.Context(), f.queue, f.queue)
	for _, log := range logs {
		count, _ := parking.Totals(f.t.Context(), log)
		messages += int(count.Messages)
	}
	return messages
}

// strike causes a fault while messages are being parked, and waits until all healthy ones are done in spite of it.
func strike(t *testing.T, floods []*flood, what string, fault func()) {
	var publishing errgroup.Group
	struck, endFault := context.WithCancel(t.Context())
	defer endFault()
	before := make([]int, len(floods))
	for i, f := range floods {
		before[i] = f.parked()
		publishing.Go(func() error { return f.publish(struck) })
	}
	for i, f := range floods {
		testkit.Wait(t, f.name+": more messages to be parked", func() bool { return f.parked() > before[i] })
	}
	began := time.Now()
	fault()
	endFault()
	testkit.Must(t, publishing.Wait())
	for _, f := range floods {
		testkit.WaitUpTo(t, 5*time.Minute, f.name+": the healthy messages after "+what, func() bool { return f.service.Done() == f.healthy() })
		t.Logf("%s: %s: all healthy messages were done within %.1f s", f.name, what, time.Since(began).Seconds())
	}
}

// judge waits until all messages have run, and checks the promises. A crash repeats some healthy messages, but no parked one of an ordered queue.
func (f *flood) judge() {
	total := f.healthy() + f.published[badKey]
	testkit.WaitUpTo(f.t, 10*time.Minute, f.name+": the bad key's messages", func() bool { return f.service.Done() == total })
	testkit.Wait(f.t, f.name+": empty logs", func() bool { return f.parked() == 0 })
	f.stopMembers()

	h := history.History{Published: f.published, Attempts: f.service.Attempts()}
	verdicts := []error{h.NoLoss()}
	if f.ordered {
		verdicts = append(verdicts, h.KeyOrder(), h.NoOverlap())
	}
	h.Attempts = slices.DeleteFunc(h.Attempts, func(a history.Attempt) bool { return a.Key != badKey || !a.OK })
	if f.ordered {
		verdicts = append(verdicts, h.NoRepeats())
	}
	for _, err := range verdicts {
		if err != nil {
			f.t.Errorf("%s: %v", f.name, err)
		}
	}
	f.t.Logf("%s: %d bad messages among %d ran %d times", f.name, f.published[badKey], total, len(h.Attempts))
}

func TestParkedKeysOutliveMembersAndANode(t *testing.T) {
	floods := []*flood{
		{name: "ordered", ordered: true, badPerRound: harness.Scaled(500, 100), flags: []string{"--buffer", fmt.Sprint(harness.Scaled(64_000, 200), "KB")}},
		{name: "unordered", badPerRound: 5, flags: []string{"--prefetch", "16"}},
	}
	each := func(action func(*flood)) {
		for _, f := range floods {
			action(f)
		}
	}
	each(func(f *flood) { f.start(t) })

	// Members use the first node that is up, and that leads the streams which they create.
	node := 1
	if harness.Scaled(1, 0) == 1 {
		for range 2 {
			strike(t, floods, "a member was killed", func() { each((*flood).replaceOwner) })
		}
		bringBack := sync.OnceFunc(func() { scenario.Node(t, "start", 1) })
		defer bringBack() // also when the test fails, for those that follow
		strike(t, floods, "the members' node was killed", func() { scenario.Node(t, "kill", 1) })
		bringBack()
		node = 2
	}
	strike(t, floods, "a member was killed, and then the members' node", func() {
		each((*flood).replaceOwner)
		scenario.Node(t, "kill", node)
		t.Cleanup(func() { scenario.Node(t, "start", node) })
	})

	// The node stays away, so what is read back comes from the other replicas.
	each((*flood).stopMembers)
	each(func(f *flood) {
		t.Logf("%s: %d messages are parked", f.name, f.parked())
		f.mended.Store(true)
		f.addMember()
		f.addMember()
	})
	each((*flood).judge)
}
