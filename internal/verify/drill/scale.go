package drill

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member"
)

// Scale is the scenario of many members. It opens thousands of connections, so it is
// run only when it is asked for by name.
const Scale = "scale"

// DefaultCrowd is the default of Config.Crowd.
const DefaultCrowd = 1000

const (
	scaleWindow = 15 * time.Second
	joinGap     = 20 * time.Millisecond

	// linearSlack is how much more each member may cost in the larger group.
	linearSlack = 1.25
)

// A simulatedGroup is many members in this process. Their control planes are real, but they only pretend to consume.
type simulatedGroup struct {
	broker  broker.Broker
	group   string
	bytes   atomic.Int64 // sent and received on all their connections
	members []*member.Member
	stops   map[string]context.CancelFunc
	running sync.WaitGroup
}

type countedConn struct {
	net.Conn
	bytes *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.bytes.Add(int64(n))
	return n, err
}

func (g *simulatedGroup) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, &g.bytes}, nil
}

// add starts one more member.
func (g *simulatedGroup) add(ctx context.Context) {
	work := member.TopicWork{Ready: true, Claims: 1, Waiting: 1234, Buffered: 256}
	m := member.New(member.Config{
		// Each is of its own service, or two of so many might have the same id.
		Broker: g.broker, Group: g.group, Topics: []string{"orders"}, Env: "drill", Service: fmt.Sprint("s", len(g.members)), Version: "1.0.0",
		Weight: 1, Interval: time.Second, GhostAfter: takeoverLimit, Load: func() float64 { return 0.5 },
		Work: func() member.Work {
			work.Successes += 100
			work.Jobs += 100
			work.Busy += time.Second
			return member.Work{Topics: []member.TopicWork{work}, Concurrency: 64}
		},
		Steer: func(member.Plan) {}, Logger: slog.New(slog.DiscardHandler),
	})
	ctx, stop := context.WithCancel(ctx)
	g.members = append(g.members, m)
	g.stops[m.ID()] = stop
	g.running.Go(func() { m.Run(ctx) })
}

// observer returns the id of the member that sums up the group, if its latest summary has all members as alive, or else "".
func (g *simulatedGroup) observer() string {
	if s := g.members[0].State().Summary; s != nil && s.Alive == len(g.members) {
		return s.Observer
	}
	return ""
}

// measure grows the group to size, and returns its traffic in bytes a second.
// keptUp says that one observer saw all members throughout.
func (g *simulatedGroup) measure(ctx context.Context, size int) (rate float64, keptUp bool, err error) {
	for len(g.members) < size && pause.For(ctx, joinGap) {
		g.add(ctx)
	}
	if err := await(ctx, fmt.Sprint("the observer to see ", size, " members"), func() bool { return g.observer() != "" }); err != nil {
		return 0, false, err
	}
	pause.For(ctx, scaleWindow/3) // until the last ones have connected all that they need
	observer := g.observer()
	bytesBefore := g.bytes.Load()
	began := time.Now()
	keptUp = observer != ""
	for time.Since(began) < scaleWindow && pause.For(ctx, publishInterval) {
		keptUp = keptUp && g.observer() == observer
	}
	return float64(g.bytes.Load()-bytesBefore) / time.Since(began).Seconds(), keptUp, ctx.Err()
}

// replaceObserver stops the observer, and returns how long it takes until another has summed up the group.
func (g *simulatedGroup) replaceObserver(ctx context.Context) (time.Duration, error) {
	var id string
	if err := await(ctx, "an observer", func() bool {
		id = g.observer()
		return id != ""
	}); err != nil {
		return 0, err
	}
	began := time.Now()
	g.stops[id]()
	g.members = slices.DeleteFunc(g.members, func(m *member.Member) bool { return m.ID() == id })
	err := await(ctx, "another observer", func() bool { return g.observer() != "" && g.observer() != id })
	return time.Since(began), err
}

// runScale checks that the traffic of heartbeats grows no faster than the number of members, from a tenth of them to all.
func (d *drill) runScale(ctx context.Context, group string) (err error) {
	size := cmp.Or(d.Crowd, DefaultCrowd)
	d.announce(Scale, fmt.Sprint(size, " simulated members send heartbeats"))
	d.report.Broker = d.Broker.Traits().Name
	d.report.expect(Scale)
	g := &simulatedGroup{group: group, stops: map[string]context.CancelFunc{}}
	if g.broker, err = d.Open(g.dial); err != nil {
		return err
	}
	defer func() { _ = g.broker.Close() }()
	d.topic = group
	defer d.remove(context.WithoutCancel(ctx), d.Broker)
	defer g.running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	var results measurements
	var baseline float64 // what a member costs in the smaller group
	for _, n := range []int{max(1, size/10), size} {
		rate, keptUp, err := g.measure(ctx, n)
		if err != nil {
			return err
		}
		baseline = cmp.Or(baseline, rate/float64(n))
		results.add(rate/float64(n) <= linearSlack*baseline, fmt.Sprintf("%d members cost %.0f bytes a second (%.0f each)", n, rate, rate/float64(n)))
		results.add(keptUp, "with one observer that saw them all throughout")
	}
	if size > 1 {
		took, err := g.replaceObserver(ctx)
		if err != nil {
			return err
		}
		results.add(took <= takeoverLimit, fmt.Sprintf("and another %.1f s after it had stopped", took.Seconds()))
	}
	d.report.measure(Scale, &results)
	return nil
}
