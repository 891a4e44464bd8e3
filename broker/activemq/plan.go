package activemq

import (
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// Plan implements ops.Planner. What members use depends on the kind of broker, so it covers both.
func (b *Broker) Plan(sub *broker.Subscription, members int) (p ops.Plan) {
	both := []string{"send", "consume"}
	all := []string{"send", "consume", "browse"}
	queue := func(role broker.Role, name, of string, use broker.Use, member, operator []string) ops.Resource {
		return ops.Resource{
			Kind: "queue", Name: name, Role: role, Of: of, Uses: []broker.Use{use}, Member: member, Operator: operator,
			Provide: func(ctx context.Context) error { return b.Ensure(ctx, broker.Destination{Name: name}) },
		}
	}
	for _, t := range sub.Topics {
		source := queue("", t.Name, t.Name, broker.ForConsuming, []string{"consume"}, []string{"send", "browse"})
		source.Given = true
		source.Provide = func(ctx context.Context) error { return prefix.OfQueue(t.Name, b.checkExists(ctx, t.Name)) }
		p.Add(source)
	}
	for _, t := range sub.Topics {
		p.Add(
			queue("", t.DeadLetter, t.Name, broker.ForDeadLetters, []string{"send"}, all),
			queue(broker.RoleSeat, b.lockName(t.DeadLetter, readerLock), t.DeadLetter, broker.ForReplays, nil, both),
		)
		if sub.Ordered {
			p.Add(queue(broker.RoleSeat, b.lockName(t.Name, orderLock), t.Name, broker.ForConsuming, both, nil))
			p.Add(queue(broker.RoleShelf, b.helperName(t.Name, broker.RoleShelf), t.Name, broker.ForDeliveryLimit, both, nil))
			p.Add(queue(broker.RoleRetry, b.helperName(t.Name, broker.RoleRetry), t.Name, broker.ForReplays, []string{"consume"}, all))
			p.Add(queue(broker.RoleParked, b.parkedName(t.Name, orderedNumber), t.Name, broker.ForParking, all, []string{"browse"}))
		}
		p.Add(b.limitResource(t.Name, sub.Ordered))
		for n := 1; n <= members && (!sub.Ordered || sub.ByKey); n++ {
			p.Add(queue(broker.RoleSeat, b.numberedLock(t.Name, n), t.Name, broker.ForQuarantine, both, nil))
			if !sub.Ordered {
				p.Add(queue(broker.RoleParked, b.parkedName(t.Name, n), t.Name, broker.ForParking, all, []string{"browse"}))
			}
		}
	}
	for _, role := range []broker.Role{broker.RoleHeartbeats, broker.RoleSummaries} {
		r := queue(role, b.helperName(sub.Group, role), "", broker.ForHeartbeats, append(both, "create a subscription"), append(both, "create a subscription"))
		r.Kind = "topic"
		r.Provide = func(ctx context.Context) error { return prefix.Add(b.autoCreate(ctx, topicAt(r.Name))) }
		p.Add(r)
	}
	p.Add(
		queue(broker.RoleHistory, b.helperName(sub.Group, broker.RoleHistory), "", broker.ForHeartbeats, all, []string{"browse"}),
		queue(broker.RoleCommands, b.helperName(sub.Group, broker.RoleCommands), "", broker.ForCommands, []string{"browse"}, all),
	)
	return p
}

// limitResource is the setting of a queue's address that weir setup changes. Without that, an unordered queue gets its own copies.
func (b *Broker) limitResource(queue string, ordered bool) ops.Resource {
	r := ops.Resource{
		Kind: "address of", Name: queue, Of: queue, Uses: []broker.Use{broker.ForDeliveryLimit},
		Settings: []string{"max-delivery-attempts: -1, on Artemis, unless the address has other queues"},
		Provide:  func(ctx context.Context) error { return prefix.OfQueue(queue, b.liftLimit(ctx, queue)) },
	}
	if !ordered {
		r.Member = []string{"send"}
	}
	return r
}
