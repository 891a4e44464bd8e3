package pulsar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// A diagnosis collects the findings of one call of Diagnose. Each of its methods is a check.
type diagnosis struct {
	ops.Findings
	broker *Broker
	group  string
}

// Diagnose implements ops.Diagnoser.
func (b *Broker) Diagnose(ctx context.Context, p ops.Target) (ops.Findings, error) {
	// Any answer about a topic shows that the login works.
	probe := b.resolve(b.feedTopic(p.Group, broker.Commands))
	if _, err := b.find(ctx, probe.name); err != nil && !errors.Is(err, broker.ErrNoDestination) && !errors.Is(err, broker.ErrDenied) {
		return nil, prefix.Add(err)
	}
	d := &diagnosis{broker: b, group: p.Group}
	d.Add(ops.CheckConnection, ops.OK, fmt.Sprintf("reached Pulsar at %s, and logged in to its admin API", b.service), "")
	if p.Group == "" {
		return d.Findings, nil
	}
	for _, t := range p.Topics {
		d.topic(ctx, t)
	}
	d.needs(ctx, probe.name, ops.Warning, "heartbeats and commands")
	d.Pass(ops.CheckPermissions, "this user may see the topics that a member needs")
	return d.Findings, nil
}

// needs checks that the user may see a topic. It returns the topic's statistics, and whether it could read
// them.
func (d *diagnosis) needs(ctx context.Context, name string, level ops.Level, purpose string) (topic, []stats, bool) {
	t, parts, err := d.broker.statsOf(ctx, name, "getEarliestTimeInBacklog=true")
	if errors.Is(err, broker.ErrDenied) {
		d.Add(ops.CheckPermissions, level, fmt.Sprintf("this user has no permission on topic %q, which is needed for %s", name, purpose), "grant produce and consume on its namespace")
	} else if err != nil && (purpose == consuming || !errors.Is(err, broker.ErrNoDestination)) {
		d.Add(ops.CheckConnection, ops.Problem, prefix.OfTopic(name, err).Error(), "check the name, or create the topic")
	}
	return t, parts, err == nil
}

const consuming = "consuming"

// topic checks that the broker keeps a topic's messages, and its dead letters.
func (d *diagnosis) topic(ctx context.Context, of broker.Topic) {
	t, parts, ok := d.needs(ctx, of.Name, ops.Problem, consuming)
	if !ok {
		return
	}
	var age time.Duration
	for i, part := range parts {
		if s := part.Subscriptions[d.group]; s == nil {
			d.Add(ops.CheckRetention, ops.Warning, fmt.Sprintf("group %q has no subscription on %q yet, so Pulsar keeps no message for it", d.group, t.part(i).name),
				"start a member, or give the namespace a retention")
			break
		} else if s.MsgBacklog > 0 && s.EarliestMsgPublishTimeInBacklog > 0 {
			age = max(age, time.Since(time.UnixMilli(s.EarliestMsgPublishTimeInBacklog)))
		}
	}
	if ttl, known := d.limits(ctx, ops.CheckRetention, t); known && ttl > 0 {
		level := ops.Warning
		if age > ttl/2 {
			level = ops.Problem
		}
		d.Add(ops.CheckRetention, level, fmt.Sprintf("topic %q drops a message that has waited %v, and the oldest has waited %v", of.Name, ttl, age.Round(time.Second)), "remove or raise its message TTL")
	}
	if expiry := d.expiry(ctx, ops.CheckRetention, t, parts, d.group); expiry > 0 {
		d.Add(ops.CheckRetention, ops.Warning, fmt.Sprintf("topic %q deletes the subscription of group %q, with its backlog, once that has had no member for %v", of.Name, d.group, expiry), expiryFix)
	}
	d.parking(ctx, of.Name)
	d.Pass(ops.CheckRetention, "the broker keeps each message until the group has finished it")

	d.deadLetters(ctx, t, of.DeadLetter)
	d.Pass(ops.CheckDeadLetters, "dead letters can be stored, and do not expire")
	d.needs(ctx, d.broker.stateTopic(of.Name, d.group), ops.Warning, "crash quarantine")
}

// parking checks that the topics of a source's parking logs may be used, and keep their records. A member creates
// one only when it first parks a key.
func (d *diagnosis) parking(ctx context.Context, source string) {
	shards, _ := d.broker.allShards(ctx, source, d.group) // The caller has just seen the topic.
	for _, shard := range shards {
		name := d.broker.parkedTopic(source, d.group, shard)
		before := len(d.Findings)
		if t, parts, exists := d.needs(ctx, name, ops.Warning, "parking"); exists {
			if ttl, _ := d.limits(ctx, ops.CheckRetention, t); ttl > 0 {
				d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("topic %q drops a parked message after %v, unless a member that may read its policies runs", name, ttl), ttlFix(t))
			}
			if expiry := d.expiry(ctx, ops.CheckRetention, t, parts, feedSubscription); expiry > 0 {
				d.Add(ops.CheckRetention, ops.Problem, fmt.Sprintf("topic %q deletes the subscription that keeps its parked messages after %v", name, expiry), ownExpiryFix)
			}
		} else if ttl := d.broker.namespaceTTL(ctx, t); ttl > 0 {
			d.Add(ops.CheckRetention, ops.Warning, fmt.Sprintf("topic %q would drop a parked message after %v, if a member who is no administrator created it", name, ttl), "run weir setup")
		}
		if len(d.Findings) > before { // The other shards would only say the same.
			return
		}
	}
}

func ttlFix(t topic) string { return "pulsar-admin topicPolicies set-message-ttl -t 0 " + t.url() }

// deadLetters checks that dead letters can be stored, and do not expire.
func (d *diagnosis) deadLetters(ctx context.Context, source topic, name string) {
	t, parts, ok := d.needs(ctx, name, ops.Problem, "storing dead letters")
	if !ok {
		d.Add(ops.CheckDeadLetters, ops.Unknown, fmt.Sprintf("topic %q does not exist yet, or cannot be seen", name), "a member creates it at its start, if this user may")
		return
	}
	if ttl, _ := d.limits(ctx, ops.CheckDeadLetters, t); ttl > 0 {
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q drops a dead letter after %v", name, ttl), ttlFix(t))
	}
	if expiry := d.expiry(ctx, ops.CheckDeadLetters, t, parts, deadLetterSubscription); expiry > 0 {
		d.Add(ops.CheckDeadLetters, ops.Problem, fmt.Sprintf("topic %q deletes the subscription that keeps its dead letters, once nobody has read them for %v", name, expiry), ownExpiryFix)
	}
	if err := d.tryProducer(ctx, source, t); err != nil {
		fix := "see that this user may produce to it"
		if isSchemaRefusal(err) {
			fix = schemaFix(t)
		}
		d.Add(ops.CheckDeadLetters, ops.Problem, prefix.OfTopic(name, err).Error(), fix)
	}
}

// tryProducer connects a producer as a dead letter of source would, and sends nothing.
func (d *diagnosis) tryProducer(ctx context.Context, source, t topic) error {
	refusal := d.broker.producers.use(ctx, d.broker, t, nil, func(*producer) error { return nil })
	if !isSchemaRefusal(refusal) {
		return refusal
	}
	// A producer would add a new schema to the topic, so the broker is only asked.
	if err := d.broker.checkCompatible(ctx, source, t); err != nil {
		return fmt.Errorf("it enforces a schema, so a message that fails is held, since %w: %w", err, refusal)
	}
	return nil
}

const (
	expiryFix    = "remove the subscription expiration time from the namespace"
	ownExpiryFix = "run weir setup; if the broker has enableReplicatedSubscriptions=false, " + expiryFix
)

// expiry returns after how long without a consumer the broker deletes a subscription, or zero if it does not.
func (d *diagnosis) expiry(ctx context.Context, check ops.Check, t topic, parts []stats, subscription string) time.Duration {
	if !expires(parts, subscription) {
		return 0
	}
	expiry, err := d.broker.subscriptionExpiry(ctx, t)
	if err != nil {
		d.Add(check, ops.Unknown, fmt.Sprintf("whether subscriptions of %q expire cannot be read: %v", t.name, err), "run this as an administrator of the tenant")
	}
	return expiry
}

// limits returns the topic's message TTL, and reports a quota that drops messages.
func (d *diagnosis) limits(ctx context.Context, check ops.Check, t topic) (ttl time.Duration, known bool) {
	ttl, err := d.broker.messageTTL(ctx, t)
	if err != nil {
		d.Add(check, ops.Unknown, fmt.Sprintf("the policies of %q cannot be read: %v", t.name, err), "run this as an administrator of the tenant")
		return 0, false
	}
	type quota struct {
		LimitSize, LimitTime int64
		Policy               string
	}
	quotas, _ := get[map[string]quota](ctx, d.broker, t.path("/backlogQuotaMap?applied=true")) // it needs the same permission
	for _, q := range quotas {
		if q.Policy == "consumer_backlog_eviction" && max(q.LimitSize, q.LimitTime) > 0 {
			d.Add(check, ops.Warning, fmt.Sprintf("topic %q drops its oldest messages beyond a backlog quota", t.name), "give the quota the policy producer_request_hold")
		}
	}
	return ttl, true
}
