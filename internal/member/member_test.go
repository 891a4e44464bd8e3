package member_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/testkit"
)

// A tapped broker lets a test see and disturb one member's control plane.
type tapped struct {
	*memory.Broker
	refusal  error
	stalled  atomic.Bool // Posts wait
	slowAcks bool        // a Post is stored at once, and confirmed after half a second
	deaf     atomic.Bool // heartbeats are not read
	read     atomic.Int64
	followed atomic.Bool // the heartbeats

	mu    sync.Mutex
	beats []time.Time
}

type tappedControl struct {
	broker.Control
	*tapped
}

func (b *tapped) Control(group, member string) broker.Control {
	return tappedControl{b.Broker.Control(group, member), b}
}

func (tappedControl) Close() {}

func (c tappedControl) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	for c.stalled.Load() && pause.For(ctx, 10*time.Millisecond) {
	}
	if c.refusal != nil {
		return c.refusal
	}
	c.mu.Lock()
	if feed == broker.Heartbeats {
		c.beats = append(c.beats, time.Now())
	}
	c.mu.Unlock()
	err := c.Control.Post(ctx, feed, n)
	if c.slowAcks && !pause.For(ctx, time.Second/2) {
		return ctx.Err()
	}
	return err
}

type tappedReader struct {
	broker.Reader
	wait func()
}

func (r tappedReader) Note(n broker.Note) { r.wait(); r.Reader.Note(n) }

func (c tappedControl) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	if c.refusal != nil {
		return c.refusal
	}
	if feed == broker.Heartbeats {
		c.followed.Store(true)
	}
	return c.Control.Follow(ctx, feed, back, tappedReader{r, func() {
		c.read.Add(1)
		for feed == broker.Heartbeats && c.deaf.Load() && pause.For(ctx, 10*time.Millisecond) {
		}
	}})
}

func start(t *testing.T, b broker.Broker) *testkit.Member {
	return testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: testkit.Succeed, Load: func() float64 { return 0 }})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestOneMemberReadsTheHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		taps, members := make([]*tapped, 30), make([]*testkit.Member, 30)
		for i := range taps {
			taps[i] = &tapped{Broker: b}
			members[i] = start(t, taps[i])
		}
		pass(5 * time.Second)
		readers := 0
		for _, tap := range taps {
			if tap.followed.Load() {
				readers++
			}
		}
		testkit.Equal(t, "at most 3 have begun to read them", readers >= 1 && readers <= 3, true)

		for left := len(members); left > len(members)-3; left-- {
			pass(15 * time.Second)
			for _, tap := range taps {
				tap.read.Store(0)
			}
			pass(10 * time.Second)
			reads := func(tap *tapped) bool { return tap.read.Load() > 12 }
			observer := slices.IndexFunc(taps, reads)
			testkit.Equal(t, "a second observer", slices.ContainsFunc(taps[observer+1:], reads), false)
			testkit.Equal(t, "members", members[observer].Stats().Fleet.Summary.Alive, left)
			members[observer].Stop()
		}
	})
}

func TestStopDuringTheFirstHeartbeatSaysGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tap := &tapped{Broker: memory.New("t"), slowAcks: true}
		m := start(t, tap)
		pass(time.Second / 4)
		m.Stop()

		w, err := member.Watch(t.Context(), tap.Broker.Control("g", ""), "g", broker.HeartbeatHistory)
		testkit.Must(t, err)
		defer w.Close()
		peers, err := w.Peers(t.Context())
		testkit.Must(t, err)
		testkit.Equal(t, "members", len(peers), 1)
		testkit.Equal(t, "its verdict", peers[0].Verdict, member.Left)
	})
}

func TestMissedHeartbeatsAreNotMadeUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tap := &tapped{Broker: memory.New("t")}
		start(t, tap)
		pass(5 * time.Second)
		tap.stalled.Store(true)
		pass(time.Minute)
		before := len(tap.beats)
		tap.stalled.Store(false)
		pass(time.Second)
		testkit.Equal(t, "heartbeats: the one that waited, and a fresh one", len(tap.beats)-before, 2)
	})
}

func TestSlowObserverDoubtsItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		tap := &tapped{Broker: b}
		slow := start(t, tap)
		pass(5 * time.Second)
		other := start(t, b)
		pass(5 * time.Second)
		tap.deaf.Store(true)
		pass(30 * time.Second)
		testkit.Equal(t, "observer", slow.Stats().Fleet.Summary.Observer, other.Stats().Fleet.ID)
		tap.deaf.Store(false)
		pass(10 * time.Second)
		testkit.Equal(t, "a suspicion", slow.Log.Has("missed several") || other.Log.Has("missed several"), false)
	})
}

func TestSilenceEvictsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		tap := &tapped{Broker: b}
		silent, other := start(t, tap), start(t, b)
		pass(5 * time.Second)
		claims := len(silent.Stats().Claims)
		tap.stalled.Store(true)
		pass(time.Minute)
		s := other.Stats().Fleet.Summary
		testkit.Equal(t, "alive, suspect and dead", [3]int{s.Alive, s.Suspect, s.Dead}, [3]int{1, 1, 0})
		testkit.Equal(t, "claims", len(silent.Stats().Claims), claims)
	})
}

func TestWithoutAControlPlane(t *testing.T) {
	for refusal, lines := range map[error][]string{broker.ErrDenied: {"reduced=takeover", "reduced=commands"}, fmt.Errorf("no streams: %w", broker.ErrNoDestination): {"control plane is down"}} {
		synctest.Test(t, func(t *testing.T) {
			b := memory.New("t")
			testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
			m := start(t, &tapped{Broker: b, refusal: refusal})
			pass(time.Second)
			testkit.Equal(t, "done", m.Count(weir.OutcomeDone), 1)
			pass(10 * time.Minute)
			testkit.Equal(t, "warnings", strings.Count(m.Log.String(), "level=WARN"), len(lines))
			testkit.Contains(t, m.Log.String(), lines...)
			testkit.Equal(t, "connected", m.Stats().Fleet.Connected, false)
		})
	}
}

func TestSendersAtOnceAllGetThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		m := start(t, b)
		pass(time.Second)
		var senders sync.WaitGroup
		for _, c := range []fleet.Command{{Mode: fleet.Pause}, {Weight: new(2.0)}, {Concurrency: new(3)}} {
			senders.Go(func() {
				if _, err := fleet.Send(t.Context(), b.Control("g", ""), c); err != nil {
					t.Error(err)
				}
			})
		}
		senders.Wait()
		pass(time.Second)
		s := m.Stats()
		testkit.Equal(t, "settings", fmt.Sprint(s.Fleet.Status, " ", s.Fleet.Weight, s.Topics[0].Limit), "paused 2 3")
	})
}
