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
// staged only when it is asked for by name.
const Scale = "scale"

// DefaultCrowd is the default of Config.Crowd.
const DefaultCrowd = 1000

const (
	scaleWindow = 15 * time.Second
	joinGap     = 20 * time.Millisecond

	// linearSlack is how much more each member may cost in the larger group.
	linearSlack = 1.25
)

// A crowd is members with real control planes, in this process, that only say that they work.
type crowd struct {
	broker  broker.Broker
	group   string
	bytes   atomic.Int64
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

func (c *crowd) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, &c.bytes}, nil
}

func (c *crowd) add(ctx context.Context) {
	work := member.TopicWork{Ready: true, Claims: 1, Waiting: 1234, Buffered: 256}
	m := member.New(member.Config{
		// Each is of its own service, or two of so many might have the same id.
		Broker: c.broker, Group: c.group, Topics: []string{"orders"}, Env: "drill", Service: fmt.Sprint("s", len(c.members)), Version: "1.0.0",
		Weight: 1, Interval: time.Second, GhostAfter: takeoverLimit, Load: func() float64 { return 0.5 },
		Work: func() member.Work {
			work.Successes, work.Jobs, work.Busy = work.Successes+100, work.Jobs+100, work.Busy+time.Second
			return member.Work{Topics: []member.TopicWork{work}, Concurrency: 64}
		},
		Steer: func(member.Plan) {}, Logger: slog.New(slog.DiscardHandler),
	})
	ctx, stop := context.WithCancel(ctx)
	c.members, c.stops[m.ID()] = append(c.members, m), stop
	c.running.Go(func() { m.Run(ctx) })
}

// observer returns who has last told the first member that all are alive, or "".
func (c *crowd) observer() string {
	if s := c.members[0].State().Summary; s != nil && s.Alive == len(c.members) {
		return s.Observer
	}
	return ""
}

// measure grows the crowd, and returns its bytes a second.
func (c *crowd) measure(ctx context.Context, size int) (rate float64, keptUp bool, err error) {
	for len(c.members) < size && pause.For(ctx, joinGap) {
		c.add(ctx)
	}
	if err := await(ctx, fmt.Sprint("the observer to see ", size, " members"), func() bool { return c.observer() != "" }); err != nil {
		return 0, false, err
	}
	pause.For(ctx, scaleWindow/3) // until the last ones have connected all that they need
	observer, bytes, began := c.observer(), c.bytes.Load(), time.Now()
	for keptUp = observer != ""; time.Since(began) < scaleWindow && pause.For(ctx, publishInterval); {
		keptUp = keptUp && c.observer() == observer
	}
	return float64(c.bytes.Load()-bytes) / time.Since(began).Seconds(), keptUp, ctx.Err()
}

func (c *crowd) replaceObserver(ctx context.Context) (time.Duration, error) {
	var id string
	if err := await(ctx, "an observer", func() bool { id = c.observer(); return id != "" }); err != nil {
		return 0, err
	}
	began := time.Now()
	c.stops[id]()
	c.members = slices.DeleteFunc(c.members, func(m *member.Member) bool { return m.ID() == id })
	err := await(ctx, "another observer", func() bool { return c.observer() != "" && c.observer() != id })
	return time.Since(began), err
}

func (d *drill) runScale(ctx context.Context, group string) (err error) {
	size := cmp.Or(d.Crowd, DefaultCrowd)
	d.Say(fmt.Sprintf("%-13s %d simulated members send heartbeats", Scale, size))
	d.report.Broker = d.Broker.Traits().Name
	d.report.expect(Scale)
	c := &crowd{group: group, stops: map[string]context.CancelFunc{}}
	if c.broker, err = d.Open(c.dial); err != nil {
		return err
	}
	defer func() { _ = c.broker.Close() }()
	d.topic = group
	defer d.remove(context.WithoutCancel(ctx), d.Broker)
	defer c.running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	var f figures
	var each float64
	for _, n := range []int{max(1, size/10), size} {
		rate, keptUp, err := c.measure(ctx, n)
		if err != nil {
			return err
		}
		each = cmp.Or(each, rate/float64(n))
		f.add(rate/float64(n) <= linearSlack*each, fmt.Sprintf("%d members cost %.0f bytes a second (%.0f each)", n, rate, rate/float64(n)))
		f.add(keptUp, "with one observer that saw them all throughout")
	}
	if size > 1 {
		took, err := c.replaceObserver(ctx)
		if err != nil {
			return err
		}
		f.add(took <= takeoverLimit, fmt.Sprintf("and another %.1f s after it had stopped", took.Seconds()))
	}
	d.report.measure(Scale, &f)
	return nil
}
