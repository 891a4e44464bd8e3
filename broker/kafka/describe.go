package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/slots"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

// Groups implements ops.GroupDescriber.
func (b *Broker) Groups(ctx context.Context) ([]string, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, prefix.Add(err)
	}
	groups, err := kadm.NewClient(client).ListGroups(ctx)
	return groups.Groups(), prefix.Add(err)
}

// DescribeGroup implements ops.GroupDescriber.
func (b *Broker) DescribeGroup(ctx context.Context, group string, topics []string) (ops.GroupDescription, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return ops.GroupDescription{}, prefix.Add(err)
	}
	if err := b.refreshNodes(ctx, client); err != nil {
		return ops.GroupDescription{}, prefix.Add(b.unreachable(err))
	}
	s := b.newDescriber(client, group)
	err = s.describe(ctx, topics)
	return s.GroupDescription, prefix.Add(classify(err))
}

// coordinatorPatience is how long a describer waits for the group's coordinator. A cluster that has
// had no group yet takes a moment to make one.
const coordinatorPatience = 8 * time.Second

func (b *Broker) newDescriber(client *kgo.Client, group string) *describer {
	return &describer{broker: b, client: client, group: group, ids: map[string]kadm.TopicID{}, owners: map[partitionID]string{}}
}

// A describer builds one ops.GroupDescription.
type describer struct {
	ops.GroupDescription
	broker  *Broker
	client  *kgo.Client
	group   string
	commits kadm.OffsetResponses
	ids     map[string]kadm.TopicID // of the topics that exist
	owners  map[partitionID]string
	slots   slots.Table // in the shared retry topic
}

// readGroup reads the members and the positions, and returns the topics that the members ask for.
func (d *describer) readGroup(ctx context.Context) (wanted []string, err error) {
	d.Consumers = nil
	if wanted, err = d.readMembers(ctx); err != nil {
		return nil, fmt.Errorf("describing group %q: %w", d.group, err)
	}
	// Positions come after the members, so an idle one's last commit is among them, and before the ends
	// of the logs, so none is past its end.
	d.commits, err = kadm.NewClient(d.client).FetchOffsets(ctx, d.group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("reading the positions of group %q: %w", d.group, err)
	}
	return wanted, nil
}

// awaitGroup is readGroup with patience for a coordinator that moves.
func (d *describer) awaitGroup(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, coordinatorPatience)
	defer cancel()
	for {
		wanted, err := d.readGroup(ctx)
		if !kerr.IsRetriable(err) || !pause.For(ctx, retryInterval/2) {
			return wanted, err
		}
	}
}

// isPermanent reports whether an error is a broker's answer that would be the same next time.
func isPermanent(err error) bool {
	answer, ok := errors.AsType[*kerr.Error](err)
	return ok && !answer.Retriable
}

// describe fills in the description for these topics, or with none for all that the group is on.
func (d *describer) describe(ctx context.Context, topics []string) error {
	wanted, err := d.awaitGroup(ctx)
	if err != nil && (isPermanent(err) || ctx.Err() != nil) {
		return err
	}
	if err != nil {
		d.Unreadable = append(d.Unreadable, fmt.Sprintf("the positions of group %q cannot be read, since its coordinator does not answer (%v)", d.group, err))
		return nil
	}
	if len(topics) == 0 {
		all := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(wanted), maps.Keys(d.commits)))))
		own := map[string]bool{d.broker.sharedName(broker.RoleRetry, d.group): true}
		for _, source := range all {
			own[d.broker.retryTopic(source, d.group)] = true
			own[d.broker.parkedName(source, d.group)] = true
		}
		topics = slices.DeleteFunc(slices.Clone(all), func(name string) bool {
			return own[name] && !slices.Contains(wanted, name)
		})
	}
	if _, d.slots, err = d.broker.slotsOf(ctx, broker.RoleRetry, d.group); err != nil {
		d.Unreadable = append(d.Unreadable, fmt.Sprintf("the replays of group %q cannot be read: %v", d.group, err))
	}
	if err := d.findTopics(ctx, topics); err != nil || len(d.ids) == 0 {
		return err
	}
	report, err := readSpans(ctx, d.client, slices.Collect(maps.Keys(d.ids))...)
	if err != nil {
		return err
	}
	for _, id := range report.failedPartitions() {
		d.Unreadable = append(d.Unreadable, fmt.Sprintf("partition %d of topic %q cannot be read: %v", id.partition, id.topic, report.failures[id]))
	}
	spans := report.spans
	for id, at := range spans {
		if slices.Contains(topics, id.topic) {
			d.Parts = append(d.Parts, d.lagOf(id, at, spans))
		}
	}
	slices.SortFunc(d.Parts, func(a, b ops.PartitionLag) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	d.countReplays(ctx, spans)
	d.findOldestMessage(ctx)
	return nil
}

// readMembers adds the group's consumers, and returns the topics that they subscribe to.
func (d *describer) readMembers(ctx context.Context) (topics []string, err error) {
	admin := kadm.NewClient(d.client)
	groups, err := admin.DescribeGroups(ctx, d.group)
	group := groups[d.group]
	if hasNewerProtocol(&group, err) {
		newer, _ := admin.DescribeConsumerGroups(ctx, d.group) // an older broker does not know the request
		for _, m := range newer[d.group].Members {
			topics = append(topics, m.SubscribedTopics...)
			d.addMember(ops.Consumer{ID: m.MemberID, Host: m.ClientHost}, m.Assignment)
		}
		return topics, nil
	}
	for _, m := range group.Members {
		isWeir := m.ClientID == cmp.Or(d.broker.settings.ClientID, clientID) || group.Protocol == weightedProtocol
		c := ops.Consumer{ID: m.MemberID, Host: m.ClientHost, Weir: isWeir}
		owned := kadm.TopicsSet{}
		if join, ok := m.Join.AsConsumer(); ok {
			topics = append(topics, join.Topics...)
			c.Idle = len(join.Topics)+len(join.OwnedPartitions) == 0 && group.State == "Stable"
			if group.Protocol == weightedProtocol {
				c.ID = cmp.Or(userDataOf(join).Member, c.ID)
			}
		}
		if assigned, ok := m.Assigned.AsConsumer(); ok {
			for _, t := range assigned.Topics {
				owned.Add(t.Topic, t.Partitions...)
			}
		}
		d.addMember(c, owned)
	}
	return topics, cmp.Or(err, group.Err)
}

func (d *describer) addMember(c ops.Consumer, owned kadm.TopicsSet) {
	c.Host = strings.TrimPrefix(c.Host, "/")
	d.Consumers = append(d.Consumers, c)
	owned.Each(func(topic string, partition int32) { d.owners[partitionID{topic, partition}] = c.ID })
}

// findTopics looks up the ids of the topics and of their retry topics, and lists the topics that are missing.
func (d *describer) findTopics(ctx context.Context, topics []string) error {
	if len(topics) == 0 {
		return nil
	}
	names := slices.Clone(topics)
	for _, topic := range topics {
		if retry := d.broker.retryTopic(topic, d.group); !slices.Contains(names, retry) {
			names = append(names, retry)
		}
	}
	if len(d.slots) > 0 {
		names = append(names, d.broker.sharedName(broker.RoleRetry, d.group))
	}
	resp, err := readMetadata(ctx, d.client, names...)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		switch err := kerr.ErrorForCode(t.ErrorCode); {
		case err == nil:
			d.ids[*t.Topic] = t.TopicID
		case !slices.Contains(topics, *t.Topic):
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			d.Missing = append(d.Missing, *t.Topic)
		default:
			return fmt.Errorf("topic %q: %w", *t.Topic, err)
		}
	}
	return nil
}

// lagOf returns the lag of one partition, with that of its retry partition.
func (d *describer) lagOf(id partitionID, at span, spans map[partitionID]span) ops.PartitionLag {
	start := startOf(id, d.commits, d.ids[id.topic])
	p := ops.PartitionLag{
		Topic: id.topic, Partition: id.partition, Start: at.from, End: at.to, Owner: d.owners[id],
		Position: start.saved.Position, Through: start.saved.Through, Unfinished: start.saved.Unfinished,
	}
	if start.fresh {
		p.Position = -1
		p.Through = -1
	}
	retry := d.retryOf(id)
	p.Replays = unfinished(startOf(retry, d.commits, d.ids[retry.topic]).saved, spans[retry])
	p.Lag = unfinished(start.saved, at) + p.Replays
	return p
}

// retryOf returns the partition that has a source partition's replays.
func (d *describer) retryOf(id partitionID) partitionID {
	if slot := d.slots[slots.Source{Topic: id.topic, Partition: id.partition}]; slot > 0 {
		return partitionID{d.broker.sharedName(broker.RoleRetry, d.group), slot}
	}
	return partitionID{d.broker.retryTopic(id.topic, d.group), id.partition}
}

// unfinished counts the offsets of a span that saved progress does not have as finished.
func unfinished(saved progress.Snapshot, at span) int64 {
	ledger := progress.NewLedger(saved.CutAt(at.to))
	ledger.SkipTo(at.from)
	return ledger.Unread(at.to)
}

// Replays are read to be counted, as far as this goes, since each batch of them ends in a marker that takes an offset.
const (
	maxCounted   = 10_000
	countingTime = 300 * time.Millisecond
)

// countReplays corrects the number of replays by reading them. Their offsets alone count the transaction
// markers too.
func (d *describer) countReplays(ctx context.Context, spans map[partitionID]span) {
	ctx, cancel := context.WithTimeout(ctx, countingTime)
	defer cancel()
	for i := range d.Parts {
		p := &d.Parts[i]
		if p.Replays == 0 || p.Replays > maxCounted || ctx.Err() != nil {
			continue
		}
		id := d.retryOf(partitionID{p.Topic, p.Partition})
		ledger := progress.NewLedger(startOf(id, d.commits, d.ids[id.topic]).saved)
		log, err := openLog(ctx, d.client, id.topic)
		if err == nil {
			err = log.scan(ctx, id.partition, span{max(ledger.Next(), spans[id].from), spans[id].to}, func(r *kgo.Record) error {
				ledger.Read(r.Offset)
				return nil
			})
		}
		if n := int64(ledger.Unfinished()); err == nil {
			p.Lag = p.Lag - p.Replays + n
			p.Replays = n
		}
	}
}

// findOldestMessage sets Oldest on the partition with the most lag.
func (d *describer) findOldestMessage(ctx context.Context) {
	var worst *ops.PartitionLag
	for i := range d.Parts {
		if p := &d.Parts[i]; p.Lag > p.Replays && (worst == nil || p.Lag > worst.Lag) {
			worst = p
		}
	}
	if worst != nil {
		worst.Oldest = oldestOf(ctx, d.client, worst)
	}
}

// oldestOf returns the timestamp of a partition's first unfinished message, or zero if that cannot be read.
func oldestOf(ctx context.Context, client *kgo.Client, p *ops.PartitionLag) time.Time {
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	log, err := openLog(ctx, client, p.Topic)
	if err != nil {
		return time.Time{}
	}
	log.size = 1 // one batch
	records, _, _ := log.fetch(ctx, p.Partition, max(p.Start, p.Position))
	if len(records) == 0 {
		return time.Time{}
	}
	return messageOf(records[0], "").Time
}
