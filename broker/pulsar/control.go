package pulsar

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// docs/reference/formats.md describes the feeds' topics.
const (
	detailField = "weir-detail"
	reportField = "weir-insight"

	trimInterval = time.Minute
)

// A control implements broker.Control on a topic for each feed. It has a client of its own.
type control struct {
	broker        *Broker
	group, member string
	client        func() (*client, error)

	mu      sync.Mutex
	idle    [3]pulsar.Producer // of each feed
	trimmed time.Time
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control {
	return &control{broker: b, group: group, member: member, trimmed: time.Now(), client: sync.OnceValues(b.newClient)}
}

// prepare returns the client and a feed's topic. A member creates that topic if it is missing.
func (c *control) prepare(ctx context.Context, feed broker.Feed) (client *client, t topic, err error) {
	switch name := c.broker.feedTopic(c.group, feed); {
	case c.member == "":
		t, err = c.broker.find(ctx, name)
	case feed == broker.Summaries:
		t, err = c.broker.ensure(ctx, name, 0, "")
	default:
		t, err = c.broker.ensure(ctx, name, 0, feedSubscription)
	}
	if err == nil {
		client, err = c.client()
	}
	return client, t.part(0), err // a namespace may give every topic partitions
}

func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	return prefix.OfTopic(c.broker.feedTopic(c.group, feed), c.post(ctx, feed, n))
}

// post sends a note with the feed's idle producer, or a new one. Now and then it also expires old heartbeats.
func (c *control) post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	c.mu.Lock()
	p := c.idle[feed]
	trim := feed == broker.Heartbeats && time.Since(c.trimmed) > trimInterval
	c.idle[feed] = nil
	if trim {
		c.trimmed = time.Now()
	}
	c.mu.Unlock()
	if p == nil {
		client, t, err := c.prepare(ctx, feed)
		if err == nil {
			p, err = newProducer(ctx, client, t, nil, requestTimeout/2)
		}
		if err != nil {
			return err
		}
	}

	fields := map[string]string{}
	for name, value := range map[string][]byte{detailField: n.Detail, reportField: n.Report} {
		if value != nil {
			fields[name] = string(value)
		}
	}
	_, err := (&producer{Producer: p}).send(ctx, []*pulsar.ProducerMessage{{Payload: n.Body, Properties: fields}})
	if err == nil {
		c.mu.Lock()
		p, c.idle[feed] = c.idle[feed], p // Keep this producer, and close any that another call has left.
		c.mu.Unlock()
	}
	if p != nil { // after a failure it must not send the note later
		runWithin(closeTimeout/8, p.Close)
	}
	if err == nil && trim {
		brief, cancel := context.WithTimeout(ctx, closeTimeout/2)
		defer cancel()
		path := c.broker.resolve(c.broker.feedTopic(c.group, feed)).subscription(feedSubscription, fmt.Sprint("/expireMessages/", broker.HeartbeatHistory.Seconds()))
		_, _ = c.broker.call(brief, http.MethodPost, path, nil) // another member may be at it
	}
	return err
}

func (c *control) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	return prefix.OfTopic(c.broker.feedTopic(c.group, feed), c.follow(ctx, feed, back, r))
}

// stored returns the offsets that a reader has to pass before it is current.
func (c *control) stored(ctx context.Context, t topic, feed broker.Feed, back time.Duration) (s ops.Span, err error) {
	log, err := get[internalStats](ctx, c.broker, t.path("/internalStats"))
	part := log.describe("")
	s = (ops.Span{From: part.Start, To: part.End})
	if err == nil && feed == broker.Heartbeats {
		s.From, err = c.broker.locate(ctx, t, &log, time.Now().Add(-back))
	} else if feed == broker.Summaries {
		s.From = s.To
	}
	return s, err
}

// follow is Follow, with errors that do not name the topic yet.
func (c *control) follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	client, t, err := c.prepare(ctx, feed)
	if err != nil {
		return err
	}
	stored, err := c.stored(ctx, t, feed, back)
	if err != nil {
		return err
	}
	from := positionOf(stored.From)
	broken := make(chan struct{})
	reader, err := await(ctx, func() (pulsar.Reader, error) {
		return client.CreateReader(pulsar.ReaderOptions{
			Topic: t.url(), Name: c.member, StartMessageID: pulsar.NewMessageID(from.Ledger, from.Entry-1, -1, 0), BackoffPolicyFunc: onBreak(broken),
		})
	})
	if err != nil {
		return err
	}
	defer runWithin(closeTimeout/8, reader.Close)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		select {
		case <-broken:
			stop(errDisconnected)
		case <-ctx.Done():
		}
	}()

	current := sync.OnceFunc(r.Current)
	for next := stored.From; ; {
		if next >= stored.To {
			current()
		}
		m, err := reader.Next(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			return classify(err)
		}
		n := broker.Note{Body: m.Payload(), Group: c.group}
		fields := m.Properties()
		n.Detail = []byte(fields[detailField])
		if fields[reportField] != "" {
			n.Report = []byte(fields[reportField])
		}
		r.Note(n)
		next = offsetOf(m.ID()) + 1
	}
}

// present returns the members that read the group's summaries.
func (b *Broker) present(ctx context.Context, group string) (members []consumerStats, err error) {
	_, parts, err := b.statsOf(ctx, b.feedTopic(group, broker.Summaries), "")
	if errors.Is(err, broker.ErrNoDestination) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, s := range parts[0].Subscriptions {
		members = append(members, s.Consumers...)
	}
	return members, nil
}

func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	present, err := c.broker.present(ctx, c.group)
	if err != nil {
		return nil, prefix.Add(err)
	}
	return slices.DeleteFunc(slices.Clone(members), func(id string) bool {
		return slices.ContainsFunc(present, func(p consumerStats) bool { return p.ConsumerName == id })
	}), nil
}

func (c *control) Close() {
	if client, err := c.client(); err == nil {
		runWithin(closeTimeout/8, client.Close)
	}
}
