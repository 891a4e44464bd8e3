package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
	"github.com/weir/weir/internal/progress"
)

var systemGroup = regexp.MustCompile(`^(CID_ONS|CID_RMQ_SYS_|CID_SYS_RMQ_)|^(TOOLS_CONSUMER|FILTERSRV_CONSUMER|SELF_TEST_C_GROUP)$`)

// Groups implements broker.Surveyor.
func (b *Broker) Groups(ctx context.Context) (groups []string, err error) {
	nodes, _, err := b.tools.masters(ctx)
	for i := 0; err == nil && i < len(nodes); i++ {
		var all struct{ SubscriptionGroupTable map[string]struct{} }
		all, err = remoting.Decode[struct{ SubscriptionGroupTable map[string]struct{} }](b.tools.call(ctx, nodes[i], getAllGroups, nil))
		groups = slices.AppendSeq(groups, maps.Keys(all.SubscriptionGroupTable))
	}
	slices.Sort(groups)
	return slices.DeleteFunc(slices.Compact(groups), systemGroup.MatchString), named(err)
}

func (c *client) topicsOf(ctx context.Context, group string) (topics []string, err error) {
	nodes, _, err := c.masters(ctx)
	for i := 0; err == nil && i < len(nodes); i++ {
		var has struct{ TopicList []string }
		has, err = remoting.Decode[struct{ TopicList []string }](c.call(ctx, nodes[i], getTopicsOfGroup, remoting.Fields{"group": group}))
		topics = append(topics, has.TopicList...)
	}
	all := slices.Clone(topics)
	return slices.DeleteFunc(topics, func(name string) bool {
		return name == "%RETRY%"+group || slices.ContainsFunc(all, func(source string) bool { return name == c.retryTopic(source, group) })
	}), err
}

// Survey implements broker.Surveyor.
func (b *Broker) Survey(ctx context.Context, group string, topics []string) (s broker.Survey, err error) {
	c := b.tools
	ids, err := c.members(ctx, group)
	if err == nil && len(topics) == 0 {
		topics, err = c.topicsOf(ctx, group)
	}
	if err != nil {
		return s, named(err)
	}
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		r, err := c.route(ctx, topic)
		if errors.Is(err, broker.ErrNoDestination) {
			s.Missing = append(s.Missing, topic)
			continue
		}
		first := len(s.Parts)
		for i := 0; err == nil && i < len(r.readable); i++ {
			var p broker.Part
			if p, err = c.surveyQueue(ctx, r.readable[i], group); !slices.Contains(ids, clientPrefix+p.Owner) {
				p.Owner = ""
			}
			p.Partition = int32(i)
			s.Parts = append(s.Parts, p)
		}
		if err != nil {
			return s, ofTopic(topic, err)
		}
		c.dateOldest(ctx, r.readable, s.Parts[first:], group)
	}
	for _, id := range ids {
		member, ours := strings.CutPrefix(id, clientPrefix)
		one := broker.Consumer{ID: member, Weir: ours, Idle: ours && !slices.ContainsFunc(s.Parts, func(p broker.Part) bool { return p.Owner == member })}
		if host, _, has := strings.Cut(id, "@"); has && !ours {
			one.Host = host
		}
		s.Consumers = append(s.Consumers, one)
	}
	return s, nil
}

func (c *client) surveyQueue(ctx context.Context, q queue, group string) (p broker.Part, err error) {
	var seen sighting
	if c.sight(ctx, q, group, &seen, true) != nil { // a group that is not weir's has no state
		seen.last = &state{Released: true}
	}
	lag := func(q queue, text string) (position int64, s broker.Span, done progress.Snapshot, n int64, err error) {
		if position, err = c.position(ctx, q, group); err == nil {
			s, err = c.span(ctx, q)
		}
		done = saved(position, text, s)
		ledger := progress.NewLedger(done)
		ledger.SkipTo(s.From)
		return position, s, done, ledger.Unread(s.To), err
	}
	position, s, done, n, err := lag(q, seen.last.Progress)
	p = broker.Part{Topic: q.topic, Start: s.From, End: s.To, Position: position, Through: position, Lag: n}
	if position == done.Position {
		p.Through, p.Unfinished = done.Through, done.Unfinished
	}
	if !seen.last.Released {
		p.Owner = seen.last.member()
	}
	if _, _, _, n, failure := lag(q.in(c.retryTopic(q.topic, group)), seen.last.Replays); failure == nil {
		p.Lag, p.Replays = p.Lag+n, n
	}
	return p, err
}

func (c *client) dateOldest(ctx context.Context, queues []queue, parts []broker.Part, group string) {
	if len(parts) == 0 {
		return
	}
	p := &parts[slices.MaxFunc(parts, func(a, b broker.Part) int { return cmp.Compare(a.Lag, b.Lag) }).Partition]
	if p.Lag > 0 && p.Position != noPosition {
		if r, _ := c.recordAt(ctx, queues[p.Partition], group, max(p.Position, p.Start)); r != nil { // it is only a hint
			p.Oldest = r.stored
		}
	}
}

// Locate implements broker.Seeker, by the time at which the broker stored each message.
func (b *Broker) Locate(ctx context.Context, topic string, t time.Time) (map[int32]int64, error) {
	r, err := b.tools.route(ctx, topic)
	offsets := map[int32]int64{}
	for i := 0; err == nil && i < len(r.readable); i++ {
		offsets[int32(i)], err = b.tools.locate(ctx, r.readable[i], t)
	}
	return offsets, ofTopic(topic, err)
}

// Seek implements broker.Seeker. It holds each queue's lease while it moves it.
func (b *Broker) Seek(ctx context.Context, group string, to []broker.Position) error {
	c, routes := b.tools, map[string]route{}
	for _, p := range to {
		if _, known := routes[p.Topic]; known {
			continue
		}
		s, err := b.Survey(ctx, group, []string{p.Topic})
		if i := slices.IndexFunc(s.Consumers, func(c broker.Consumer) bool { return !c.Idle }); i >= 0 {
			return named(fmt.Errorf("consumer %q of group %q has or asks for partitions; stop or drain it first", s.Consumers[i].ID, group))
		} else if err != nil {
			return err
		}
		r, err := c.route(ctx, p.Topic)
		if routes[p.Topic] = r; err != nil {
			return ofTopic(p.Topic, err)
		}
	}
	for _, p := range to {
		queues := routes[p.Topic].readable
		if int(p.Partition) >= len(queues) {
			return ofTopic(p.Topic, fmt.Errorf("there is no partition %d", p.Partition))
		}
		if err := c.move(ctx, queues[p.Partition], group, p.Offset); err != nil {
			return ofTopic(p.Topic, fmt.Errorf("partition %d: %w", p.Partition, err))
		}
	}
	return nil
}

func (c *client) move(ctx context.Context, q queue, group string, offset int64) error {
	var seen sighting
	if err := c.sight(ctx, q, group, &seen, true); err != nil {
		return err
	} else if seen.end == 0 { // no member of weir's has ever had it
		return c.commit(ctx, q, group, offset)
	}
	seen.last.Progress = ""
	l, err := c.take(ctx, q, group, "weir-seek", defaultSession, seen)
	if err != nil {
		return err
	}
	defer l.unlock()
	return cmp.Or(c.commit(ctx, q, group, offset), l.release(ctx))
}
