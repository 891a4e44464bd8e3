package kafka

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

const (
	// prefixKind is the kind of a resource that is all topics whose names begin with its own.
	prefixKind = "topic-prefix"

	// alterTopic is the permission to add partitions.
	alterTopic = "Alter"
)

// addPatternResources adds what a pattern needs in the place of each topic's resources. What is created takes its
// replication from the first topic that matches, or else the cluster's usual one.
func (b *Broker) addPatternResources(p *ops.Plan, sub *broker.Subscription) {
	pattern, group := sub.Pattern, sub.Group
	name := pattern.Name()
	sources := ops.Resource{Kind: prefixKind, Name: pattern.Prefix(), Of: name, Uses: []broker.Use{broker.ForConsuming}, Member: []string{read}, Operator: []string{read}, Given: true}
	if sources.Name == "" {
		sources.Kind = "topic"
		sources.Name = "*"
	}
	p.Add(sources)

	withSource := func(provide func(ctx context.Context, source string) error) func(context.Context) error {
		return func(ctx context.Context) error {
			topics, err := pattern.List(ctx, b)
			if err != nil {
				return err
			}
			return provide(ctx, cmp.Or(append(topics, name)...))
		}
	}
	if !strings.Contains(pattern.DeadLetter, "{") {
		for _, r := range b.deadLetterResources(broker.Topic{Name: name, DeadLetter: pattern.DeadLetter}) {
			if r.Name == pattern.DeadLetter {
				r.Provide = withSource(func(ctx context.Context, source string) error {
					return b.Ensure(ctx, broker.Destination{Name: pattern.DeadLetter, DeadLettersOf: source})
				})
			}
			p.Add(r)
		}
	}

	retry := b.retryResource(name, group)
	retry.Operator = append(retry.Operator, alterTopic)
	parked := b.parkedResource(name, group)
	parked.Member = append(parked.Member, alterTopic)
	for _, r := range []ops.Resource{retry, parked} {
		shared := b.sharedTopic(r.Role, group)
		if shared == nil {
			continue
		}
		r.Name = shared.Name()
		r.Settings[0] = fmt.Sprintf("partitions: %d, and more as they are needed", slotsAtOnce)
		r.Provide = withSource(func(ctx context.Context, source string) error {
			if err := shared.create(ctx, source); err != nil {
				return err
			}
			return b.repairReplication(ctx, shared.Name(), source)
		})
		p.Add(r)
	}
}

// sharedTopics checks the topics through which a pattern's topics replay and park. source is one of those.
func (d *diagnosis) sharedTopics(ctx context.Context, b *Broker, source string) {
	const setUp = runSetup + ", or: "
	if retry := b.sharedTopic(broker.RoleRetry, d.Group); retry != nil {
		d.needs(ctx, retry.Name(), ops.Warning, "handling replayed dead letters", kmsg.ACLOperationRead)
		d.replication(ctx, ops.CheckSettings, setUp, retry.Name(), source)
	}
	parked := b.sharedTopic(broker.RoleParked, d.Group)
	if parked == nil || !d.mayPark(ctx, parked.Name(), func() (topicSpec, error) { return parked.spec(ctx, d.client, source) }) {
		return
	}
	d.needs(ctx, parked.Name(), ops.Warning, "making room for more partitions to park", kmsg.ACLOperationAlter)
	d.replication(ctx, ops.CheckSettings, setUp, parked.Name(), source)
}
