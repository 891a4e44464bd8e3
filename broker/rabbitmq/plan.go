package rabbitmq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

const (
	mayRead  = "read"
	mayWrite = "write"

	// defaultExchange is what permissions call the exchange with no name.
	defaultExchange = "amq.default"
)

var (
	onlyRead, onlyWrite = []string{mayRead}, []string{mayWrite}
	readWrite           = []string{mayRead, mayWrite}
	durableQuorum       = []string{"durable", "x-queue-type=quorum", "x-delivery-limit=-1"}
)

// A planner gathers what a subscription needs. None of it takes permission to configure.
type planner struct {
	*Broker
	ops.Plan
	sub     *broker.Subscription
	members int
}

// Plan implements ops.Planner.
func (b *Broker) Plan(sub *broker.Subscription, members int) ops.Plan {
	p := &planner{Broker: b, sub: sub, members: members}
	for _, t := range sub.Topics {
		p.sources(t)
	}
	direct := []broker.Use{broker.ForDeliveryLimit, broker.ForQuarantine}
	if b.streams {
		direct = append(direct, broker.ForHeartbeats, broker.ForParking)
	}
	for _, t := range sub.Topics {
		if _, isExchange := routeOf(t.DeadLetter); !isExchange && !slices.Contains(direct, broker.ForDeadLetters) {
			direct = append(direct, broker.ForDeadLetters)
		}
		p.deadLetters(t)
		for _, queue := range b.declare.queuesOf(t.Name) {
			p.helpers(queue)
		}
	}
	p.Add(ops.Resource{Kind: "exchange", Name: defaultExchange, Uses: direct, Member: onlyWrite, Operator: onlyWrite, Given: true})
	if b.streams {
		p.control()
	}
	p.Grant = b.grant
	p.Shield = b.shield
	return p.Plan
}

// with returns a Resource's Provide that runs fn on the publisher's connection.
func (p *planner) with(fn func(*connection) error) func(context.Context) error {
	return func(ctx context.Context) error {
		return classify(p.withPublisher(ctx, func(conn *publishConnection) error { return fn(conn.connection) }))
	}
}

func (p *planner) withContext(fn func(context.Context, *connection) error) func(context.Context) error {
	return func(ctx context.Context) error {
		return p.with(func(conn *connection) error { return fn(ctx, conn) })(ctx)
	}
}

func uses(all ...broker.Use) []broker.Use { return all }

// sources adds the queues and exchanges that a topic's messages come through.
func (p *planner) sources(t broker.Topic) {
	d, consuming := p.declare, uses(broker.ForConsuming)
	if d == nil {
		p.Add(ops.Resource{
			Kind: "queue", Name: t.Name, Of: t.Name, Uses: consuming, Member: onlyRead, Operator: onlyRead, Given: true,
			Provide: func(ctx context.Context) error { _, err := p.count(ctx, t.Name); return err },
		})
		return
	}
	// Binding takes permission to read where messages come from, and to write where they go.
	for _, b := range d.Bindings {
		p.Add(ops.Resource{
			Kind: "exchange", Name: b.Exchange, Uses: consuming, Member: onlyRead, Given: true,
			Provide: p.with(func(conn *connection) error { return conn.needExchange(b.Exchange) }),
		})
	}
	applied := false
	apply := p.with(func(conn *connection) (err error) {
		if !applied {
			err = d.apply(conn, t)
		}
		applied = err == nil
		return err
	})
	args, _ := d.arguments(t)
	for _, queue := range d.queuesOf(t.Name) {
		role := map[string]broker.Role{t.Name: "", p.names.side(t.Name, broker.RoleSurge): broker.RoleSurge, p.names.side(t.Name, broker.RoleCanary): broker.RoleCanary}[queue]
		if d.Shards > 0 {
			role = broker.RoleShard
		}
		p.Add(ops.Resource{
			Kind: "queue", Name: queue, Role: role, Of: t.Name, Uses: consuming, Settings: append(slices.Clone(durableQuorum), argumentText(args)...),
			Member: readWrite, Operator: onlyRead, Provide: apply,
		})
	}
	for i, exchange := range d.exchangesOf(t.Name) {
		r := ops.Resource{Kind: "exchange", Name: exchange, Role: broker.RoleRouting, Of: t.Name, Uses: consuming, Settings: []string{"durable"}, Member: readWrite, Provide: apply}
		if i == 0 && d.Shards > 0 {
			r.Operator = onlyWrite // replays go in there
		}
		p.Add(r)
	}
}

func argumentText(args amqp.Table) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(args)) {
		lines = append(lines, fmt.Sprint(name, "=", args[name]))
	}
	return lines
}

// deadLetters adds a topic's dead-letter destination, and the lock of whoever reads that.
func (p *planner) deadLetters(t broker.Topic) {
	// A member needs some permission for a queue, to see that it exists.
	r := ops.Resource{
		Kind: "queue", Name: t.DeadLetter, Of: t.Name, Uses: uses(broker.ForDeadLetters), Settings: durableQuorum, Member: onlyWrite, Operator: onlyRead,
		Provide: func(ctx context.Context) error { return p.Ensure(ctx, broker.Destination{Name: t.DeadLetter}) },
	}
	queue, err := p.names.collectorOf(t.DeadLetter)
	to, isExchange := routeOf(t.DeadLetter)
	if isExchange {
		r.Kind = "exchange"
		r.Name = to.exchange
		r.Settings = nil
		r.Operator = nil
		r.Given = true
	}
	p.Add(r)
	if err != nil {
		return // no queue is named in which the dead letters could be read
	}
	if isExchange {
		p.Add(ops.Resource{Kind: "queue", Name: queue, Role: broker.RoleCollector, Uses: uses(broker.ForReplays), Operator: onlyRead, Given: true})
	}
	r = p.lock(queue, p.names.readerLock(queue), "", broker.ForReplays)
	r.Role = broker.RoleReader
	r.Member = nil
	r.Operator = onlyRead
	p.Add(r)
}

// lock returns the Resource of a lock. oldMarker is the queue of format 1 whose marker it takes over.
func (p *planner) lock(owner, name, oldMarker string, needs ...broker.Use) ops.Resource {
	return ops.Resource{
		Kind: "queue", Name: name, Role: broker.RoleLock, Of: owner, Uses: needs, Member: onlyRead,
		Settings: append(slices.Clone(durableQuorum), argumentText(lockArguments())...),
		Provide:  func(ctx context.Context) error { return p.provideLock(ctx, name, oldMarker) },
	}
}

// helpers adds the shelf, the locks, the parking logs and the retry queue of a queue.
func (p *planner) helpers(queue string) {
	shelf := p.names.helper(queue, broker.RoleShelf)
	p.Add(ops.Resource{
		Kind: "queue", Name: shelf, Role: broker.RoleShelf, Of: queue, Uses: uses(broker.ForDeliveryLimit), Settings: durableQuorum, Member: onlyRead, Operator: onlyRead,
		Provide: p.with(func(conn *connection) error { return conn.ensure(shelf, nil) }),
	})
	addLockAndLog := func(suffix string, needs ...broker.Use) {
		if p.streams {
			needs = append(needs, broker.ForParking)
		}
		p.Add(p.lock(queue, p.names.lock(queue, suffix), p.names.helper(queue, broker.RoleMarker, suffix), needs...))
		if p.streams {
			p.Add(p.parkingLog(queue, suffix))
		}
	}
	if !p.sub.Ordered {
		for n := 1; n <= max(1, p.members); n++ {
			addLockAndLog(memberLockSuffix(n), broker.ForQuarantine)
		}
		return
	}
	addLockAndLog("", broker.ForOrder, broker.ForQuarantine)
	retry := p.names.helper(queue, broker.RoleRetry)
	p.Add(ops.Resource{
		Kind: "queue", Name: retry, Role: broker.RoleRetry, Of: queue, Uses: uses(broker.ForReplays), Member: onlyRead, Operator: onlyRead,
		Settings: append(slices.Clone(durableQuorum), argumentText(retryArguments())...),
		Provide:  p.with(func(conn *connection) error { return conn.ensure(retry, retryArguments()) }),
	})
}

// parkingLog returns the Resource of a parking log.
func (p *planner) parkingLog(owner, suffix string) ops.Resource {
	name := p.names.parked(owner, suffix)
	first := suffix == "" || suffix == memberLockSuffix(1)
	return ops.Resource{
		Kind: "queue", Name: name, Role: broker.RoleParked, Of: owner, Uses: uses(broker.ForParking), Member: onlyRead, Operator: onlyRead,
		Settings: append([]string{"durable"}, argumentText(streamArguments(0))...),
		Provide: func(ctx context.Context) error {
			if err := p.newParkingLog(name, nil).Prepare(ctx); err != nil || !first {
				return err
			}
			return p.checkOrderMayChange(ctx, owner)
		},
	}
}

// checkOrderMayChange fails while members of the other order have parked messages. A member with only
// the plan's permissions could not see those.
func (p *planner) checkOrderMayChange(ctx context.Context, queue string) error {
	return p.onNewConnection(ctx, func(conn *publishConnection) error {
		if p.sub.Ordered {
			return p.checkNoUnorderedLogs(ctx, conn.connection, queue)
		}
		return p.checkNoOrderedLog(ctx, conn.connection, queue)
	})
}

// control adds the exchanges and streams of heartbeats, summaries and commands.
func (p *planner) control() {
	c := p.newControl(p.sub.Group, "")
	beats, commands := uses(broker.ForHeartbeats), uses(broker.ForCommands)
	exchange := func(role broker.Role, name, kind string, use []broker.Use, provide func(context.Context, *connection) error) ops.Resource {
		return ops.Resource{Kind: "exchange", Name: name, Role: role, Uses: use, Settings: []string{"durable", "type=" + kind}, Provide: p.withContext(provide)}
	}
	stream := func(role broker.Role, args amqp.Table, use []broker.Use, provide func(context.Context, *connection) error) ops.Resource {
		return ops.Resource{
			Kind: "queue", Name: c.stream(role), Role: role, Uses: use, Settings: append([]string{"durable"}, argumentText(args)...),
			Member: onlyRead, Operator: onlyRead, Provide: p.withContext(provide),
		}
	}
	beat := exchange(broker.RoleHeartbeatExchange, c.beats, amqp.ExchangeTopic, beats, c.declareHistory)
	command := exchange(broker.RoleCommandExchange, c.commands, amqp.ExchangeTopic, commands, c.declareCommands)
	beat.Member = onlyWrite
	command.Operator = onlyWrite
	p.Add(beat,
		exchange(broker.RoleHeartbeatExchange, c.beats+sortingSuffix, amqp.ExchangeHeaders, beats, c.declareHistory),
		exchange(broker.RoleHeartbeatExchange, c.beats+unsortedSuffix, amqp.ExchangeFanout, beats, c.declareHistory),
		stream(broker.RoleHeartbeats, streamArguments(broker.HeartbeatHistory), beats, c.declareHistory),
		stream(broker.RoleSummaries, streamArguments(summaryHistory), beats, c.declareSummaries),
		command, stream(broker.RoleCommands, streamArguments(0), commands, c.declareCommands),
	)
}

// grant returns the command that gives a user its permissions. It is one command, since a user has one pattern for each
// kind of permission. The patterns do not tell a queue from an exchange.
func (b *Broker) grant(user string, resources []ops.Resource, permissions func(*ops.Resource) []string) [][]string {
	command := []string{"rabbitmqctl", "set_permissions", "-p", b.vhost, user, "^$"}
	for _, permission := range []string{mayWrite, mayRead} {
		var names []string
		for _, r := range resources {
			if slices.Contains(permissions(&r), permission) {
				names = append(names, regexp.QuoteMeta(r.Name))
			}
		}
		command = append(command, "^("+strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), "|")+")$")
	}
	return [][]string{command}
}

// shield returns the command for a policy that exempts weir's own queues from other policies. It changes nothing of
// note, but only the policy with the highest priority holds for a queue. A queue's own arguments cannot lift a policy's
// TTL or limits.
func (b *Broker) shield(resources []ops.Resource) [][]string {
	var names []string
	for _, r := range resources {
		if r.Kind == "queue" && !r.Given && !slices.Contains(r.Uses, broker.ForConsuming) {
			names = append(names, regexp.QuoteMeta(r.Name))
		}
	}
	return [][]string{{
		"rabbitmqctl", "set_policy", "-p", b.vhost, "--apply-to", "queues", "--priority", "1000", fmt.Sprintf("weir-%.4x", sha256.Sum256([]byte(names[0]))),
		"^(" + strings.Join(names, "|") + ")$", `{"queue-leader-locator":"client-local"}`,
	}}
}

// MayPublish implements ops.Prober. The broker checks the permission at once, and a transaction that is rolled back delivers nothing.
func (b *Broker) MayPublish(ctx context.Context, destination string) error {
	ctx, cancel := context.WithTimeout(ctx, blockedAfter)
	defer cancel()
	to, _ := routeOf(destination)
	return prefix.Add(classify(b.withPublisher(ctx, func(conn *publishConnection) error {
		return conn.onChannel(func(ch *amqp.Channel) error {
			closed := ch.NotifyClose(make(chan *amqp.Error, 1))
			err := cmp.Or(ch.Tx(), ch.Publish(to.exchange, to.key, false, false, amqp.Publishing{}), ch.TxRollback())
			return causeOf(closed, err)
		})
	})))
}
