package rocketmq_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rocketmq"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

const renewedLine = "renewed dead letters"

// A letterTopic is a topic with a dead letter for each of the keys a, b and c.
type letterTopic struct {
	*scenario.Topic
	box   *dlq.Client
	inbox testkit.Inbox // what is handled after a replay
}

func newLetterTopic(t *testing.T) *letterTopic {
	a := &letterTopic{Topic: scenario.NewTopic(t, 1)}
	var err error
	a.box, err = dlq.Open(a.Broker, a.Name, []broker.Topic{{Name: a.Name, DeadLetter: a.destination()}})
	testkit.Must(t, err)
	a.Publish(testkit.Event("a", 0), testkit.Event("b", 0), testkit.Event("c", 0))
	return a
}

func (a *letterTopic) destination() string { return a.Broker.Traits().DeadLetterName(a.Name, a.Name) }

func (a *letterTopic) handle(ctx context.Context, m *weir.Message) error {
	if testkit.Header(m, broker.HeaderReplays) == "" {
		return weir.Permanent(errors.New("not the first time"))
	}
	return a.inbox.Handle(ctx, m)
}

// letters returns the key and id of each, and checks that the count agrees.
func (a *letterTopic) letters() []string {
	listing, err := a.box.List(a.T.Context(), dlq.Filter{}, dlq.ListOptions{Latest: 100})
	testkit.Must(a.T, err)
	var letters []string
	for _, l := range listing.Latest {
		letters = append(letters, l.Key+" "+l.ID)
	}
	count, err := a.Broker.(ops.DeadLetterStore).CountDeadLetters(a.T.Context(), a.destination())
	testkit.Must(a.T, err)
	testkit.Equal(a.T, "the count", int(count), len(letters))
	return slices.Sorted(slices.Values(letters))
}

func (a *letterTopic) expect(what string, want []string) {
	a.T.Helper()
	testkit.Equal(a.T, what, fmt.Sprint(a.letters()), fmt.Sprint(want))
}

// takeAway replays a and purges b.
func (a *letterTopic) takeAway() {
	replayed, err := a.box.Replay(a.T.Context(), dlq.Filter{Key: new("a")}, func(dlq.Listing) {})
	testkit.Must(a.T, err)
	purged, err := a.box.Purge(a.T.Context(), dlq.Filter{Key: new("b")}, func(dlq.Listing) {})
	testkit.Must(a.T, err)
	testkit.Equal(a.T, "replayed and purged", fmt.Sprint(replayed.Done, purged.Done), "1 1")
}

func setRetention(t *testing.T, hours string) {
	harness.Control(t, "admin", "updateBrokerConfig", "-c", "DefaultCluster", "-k", "fileReservedTime", "-v", hours)
}

// With a retention of 0 hours a member renews every few seconds. That holds for all topics, so no other test runs meanwhile.
func TestDeadLettersAreRenewed(t *testing.T) {
	setRetention(t, "0")
	defer setRetention(t, "72")
	t.Run("cases", func(t *testing.T) {
		t.Run("each shows once, under its id", eachShowsOnce)
		t.Run("a renewal is cut short", renewalIsCutShort)
	})
	if harness.Scaled(1, 0) == 1 {
		t.Run("they outlive their file", lettersOutliveTheirFile)
	}
}

func eachShowsOnce(t *testing.T) {
	t.Parallel()
	a := newLetterTopic(t)
	members := []*testkit.Member{testkit.Start(t, a.Config(a.handle)), testkit.Start(t, a.Config(a.handle))}
	testkit.Wait(t, "the dead letters", func() bool { return members[0].DeadLetters()+members[1].DeadLetters() == 3 })
	renewals := func() int { return members[0].Log.Count(renewedLine) + members[1].Log.Count(renewedLine) }
	want := a.letters()
	testkit.Equal(t, "letters", len(want), 3)
	awaitRenewals := func(n int) {
		enough := renewals() + n
		testkit.Wait(t, "renewals", func() bool {
			a.expect("letters while they are renewed", want)
			return renewals() >= enough
		})
	}
	awaitRenewals(2)
	a.takeAway()
	want = want[2:]
	awaitRenewals(1)
	testkit.Equal(t, "handled", testkit.Names(a.inbox.Await(t, 1)), "a#0")
	testkit.Equal(t, "the replayed message shows the renewal", strings.Contains(fmt.Sprint(a.inbox.Messages()[0].Headers), "WEIR_COPY"), false)
}

// A cutConn fails where a renewal would mark the letters that it has copied.
type cutConn struct {
	net.Conn
	cut *atomic.Bool
}

func (c cutConn) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte("RENEWAL_END")) {
		c.cut.Store(true)
		return 0, errors.Join(errors.New("cut"), c.Close())
	}
	return c.Conn.Write(p)
}

func renewalIsCutShort(t *testing.T) {
	t.Parallel()
	a := newLetterTopic(t)
	var cut atomic.Bool
	b, err := rocketmq.Open(harness.URL(), rocketmq.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return cutConn{conn, &cut}, nil
	}))
	testkit.Must(t, err)
	defer func() { testkit.Must(t, b.Close()) }()
	cfg := a.Config(a.handle)
	cfg.Broker = b
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 3 })
	want := a.letters()
	testkit.Wait(t, "the cut", cut.Load)
	m.Stop()
	a.expect("letters that have a copy and no mark", want)

	a.takeAway()
	m = testkit.Start(t, a.Config(a.handle))
	testkit.Wait(t, "a renewal", func() bool { return m.Log.Has(renewedLine) })
	a.expect("letters that are left", want[2:])
	testkit.Equal(t, "handled", testkit.Names(a.inbox.Await(t, 1)), "a#0")
}

// The broker deletes whole files of its log, of 16 MiB in the rig, and begins with that a minute after its start.
func lettersOutliveTheirFile(t *testing.T) {
	a := newLetterTopic(t)
	filler := scenario.NewTopic(t, 1)
	m := testkit.Start(t, a.Config(a.handle))
	testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 3 })
	want := a.letters()[2:]
	a.takeAway()
	for range 9 {
		filler.Publish(broker.Message{Value: make([]byte, 2<<20)})
	}
	filled := time.Now()
	testkit.Wait(t, "the age at which letters are renewed", func() bool { return time.Since(filled) > 10*time.Second })
	harness.Control(t, "admin", "deleteExpiredCommitLog", "-c", "DefaultCluster")
	testkit.WaitUpTo(t, 2*time.Minute, "the first file to go", func() bool {
		description, err := filler.Broker.(ops.GroupDescriber).DescribeGroup(t.Context(), filler.Name, []string{filler.Name})
		return err == nil && description.Parts[0].Start > 0
	})
	a.expect("letters that are left", want)
}
