package scenario

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const (
	// floodKey is the key that fails until the handler is mended.
	floodKey = "bad"

	floodHealthyKeys = 50
)

// A Flood is a Workload on which one key fails, so that its messages are parked while members and nodes are lost.
type Flood struct {
	Workload

	// BadPerRound is how many messages of the bad key come with one message of each healthy key.
	BadPerRound int

	t         *testing.T
	service   *harness.Service
	mended    atomic.Bool
	members   map[string]*harness.Process // those that run, by name
	started   int
	published map[string]int
}

// Floods are struck by the same faults.
type Floods struct {
	t   *testing.T
	all []*Flood
}

// StartFloods starts two members for each flood. Nothing is published until the first Strike.
func StartFloods(t *testing.T, floods ...*Flood) *Floods {
	for _, f := range floods {
		f.t = t
		f.members = map[string]*harness.Process{}
		f.published = map[string]int{}
		f.service = harness.Serve(t, f.handle)
		f.addMember()
		f.addMember()
	}
	return &Floods{t, floods}
}

// Strike causes a fault while messages are being parked, and waits until all healthy ones are done in spite of it.
func (fs *Floods) Strike(what string, fault func()) {
	var publishing errgroup.Group
	struck, endFault := context.WithCancel(fs.t.Context())
	defer endFault()
	before := make([]int, len(fs.all))
	for i, f := range fs.all {
		before[i] = f.parked()
		publishing.Go(func() error { return f.publish(struck) })
	}
	for i, f := range fs.all {
		testkit.Wait(fs.t, f.Name+": more messages to be parked", func() bool { return f.parked() > before[i] })
	}
	began := time.Now()
	fault()
	endFault()
	testkit.Must(fs.t, publishing.Wait())
	for _, f := range fs.all {
		testkit.WaitUpTo(fs.t, 10*time.Minute, f.Name+": the healthy messages after "+what, func() bool { return f.service.Done() == f.healthy() })
		fs.t.Logf("%s: %s: all healthy messages were done within %.1f s", f.Name, what, time.Since(began).Seconds())
	}
}

// ReplaceOwners kills the member of each flood that last tried the bad key, and starts another.
func (fs *Floods) ReplaceOwners() {
	for _, f := range fs.all {
		f.replaceOwner()
	}
}

// MendAndJudge restarts the members with a mended handler, waits until all messages have run, and checks the promises.
func (fs *Floods) MendAndJudge() {
	for _, f := range fs.all {
		f.stopMembers()
		fs.t.Logf("%s: %d messages are parked", f.Name, f.parked())
	}
	restarted := time.Now()
	for _, f := range fs.all {
		f.mended.Store(true)
		f.addMember()
		f.addMember()
	}
	for _, f := range fs.all {
		testkit.WaitUpTo(fs.t, 10*time.Minute, f.Name+": the bad key's messages", func() bool { return f.service.Done() == f.total() })
		fs.t.Logf("%s: all messages were done within %.1f s of the restart", f.Name, time.Since(restarted).Seconds())
		f.awaitEmptyLogs()
		f.stopMembers()
		f.judge()
	}
}

// ParkedPartition waits until it can read which partition has parked messages.
func (f *Flood) ParkedPartition() (partition int32) {
	testkit.Wait(f.t, f.Name+": a partition with parked messages", func() bool {
		counts, _ := f.parkedByPartition() // one log that can be read is enough
		for p := range counts {
			partition = p
		}
		return len(counts) > 0
	})
	return partition
}

func (f *Flood) handle(_ context.Context, m history.Message) int {
	if m.Key == floodKey && !f.mended.Load() {
		return http.StatusInternalServerError
	}
	return http.StatusOK
}

// addMember starts a member that never gives a message up.
func (f *Flood) addMember() {
	f.started++
	name := fmt.Sprint("m", f.started)
	args := []string{"run", "--topic", f.Topic, "--group", f.Topic, "--http", f.service.URL + name, "--attempts", "100000", "--max-backoff", "2s"}
	f.members[name] = harness.Weir(f.t, slices.Concat(args, f.Flags)...)
}

func (f *Flood) replaceOwner() {
	var owner string
	testkit.Wait(f.t, f.Name+": a live member to try the bad key", func() bool {
		for _, a := range f.service.Attempts() {
			if a.Key == floodKey {
				owner = a.Member
			}
		}
		return f.members[owner] != nil
	})
	f.members[owner].Kill()
	delete(f.members, owner)
	f.addMember()
}

func (f *Flood) stopMembers() {
	for _, member := range f.members {
		member.Stop(f.t)
	}
	clear(f.members)
}

// publish sends rounds until struck ends, and then some more.
func (f *Flood) publish(struck context.Context) error {
	for left := harness.Scaled(100, 10); left > 0; {
		if err := f.Broker.Publish(f.t.Context(), f.Topic, f.nextRound()); err != nil {
			return err
		}
		if !pause.For(struck, 20*time.Millisecond) {
			left--
		}
	}
	return nil
}

// nextRound spreads the bad messages evenly among the healthy ones.
func (f *Flood) nextRound() (msgs []broker.Message) {
	add := func(key string) {
		msgs = append(msgs, testkit.Event(key, f.published[key]))
		f.published[key]++
	}
	bad := 0
	for k := range floodHealthyKeys {
		for ; bad < (k+1)*f.BadPerRound/floodHealthyKeys; bad++ {
			add(floodKey)
		}
		add(fmt.Sprint("k", k))
	}
	return msgs
}

func (f *Flood) healthy() int { return floodHealthyKeys * f.published["k0"] }

func (f *Flood) total() int { return f.healthy() + f.published[floodKey] }

// parkedByPartition counts the parked messages of each partition that has any. It leaves out a
// log that cannot be read now, and complete says that there was no such log.
func (f *Flood) parkedByPartition() (counts map[int32]int, complete bool) {
	counts = map[int32]int{}
	logs, err := f.Broker.(ops.ParkingStore).ParkingLogs(f.t.Context(), f.Topic, f.Topic)
	complete = err == nil
	for _, log := range logs {
		count, err := parking.Totals(f.t.Context(), log)
		complete = complete && err == nil
		if count.Messages > 0 {
			counts[log.Partition] += int(count.Messages)
		}
	}
	return counts, complete
}

// parked counts the messages in those parking logs that can be read now.
func (f *Flood) parked() (messages int) {
	counts, _ := f.parkedByPartition()
	for _, n := range counts {
		messages += n
	}
	return messages
}

func (f *Flood) awaitEmptyLogs() {
	testkit.Wait(f.t, f.Name+": empty parking logs", func() bool {
		counts, complete := f.parkedByPartition()
		return complete && len(counts) == 0
	})
}

// judge checks the promises. A crash repeats some healthy messages, but where there is order, none of the bad key's.
func (f *Flood) judge() {
	all := history.History{Published: f.published, Attempts: f.service.Attempts()}
	bad := history.History{Published: f.published}
	bad.Attempts = slices.DeleteFunc(slices.Clone(all.Attempts), func(a history.Attempt) bool { return a.Key != floodKey || !a.OK })
	verdicts := []error{all.NoLoss()}
	if !f.Unordered {
		verdicts = append(verdicts, all.KeyOrder(), all.NoOverlap(), bad.NoRepeats())
	}
	for _, err := range verdicts {
		if err != nil {
			f.t.Errorf("%s: %v", f.Name, err)
		}
	}
	f.t.Logf("%s: %d bad messages among %d ran %d times", f.Name, f.published[floodKey], f.total(), len(bad.Attempts))
}
