package weir

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

// Limits that keep the arithmetic on counts and times from overflowing.
const (
	maxCount    = fleet.MaxConcurrency
	maxDuration = 365 * 24 * time.Hour
	minRate     = fleet.MinRate
)

// maxBatchWait keeps messages that wait for their batch from looking like a backlog.
const maxBatchWait = time.Minute

// minDefaultDrain leaves a drain time for dead letters, OnRevoke and late replies, however short the timeout is.
const minDefaultDrain = 25 * time.Second

// A ConfigError is a problem with one field of a Config.
type ConfigError struct {
	Field   string
	Problem string
}

func (e *ConfigError) Error() string { return "Config." + e.Field + " " + e.Problem }

// problems collects a ConfigError for each thing that is wrong.
type problems []error

func (p *problems) add(field, problem string) { *p = append(*p, &ConfigError{field, problem}) }

// setting checks that a field is between zero and limit, and replaces zero with fallback.
func setting[T int | time.Duration](p *problems, field string, value *T, fallback, limit T) {
	if *value < 0 || *value > limit {
		p.add(field, fmt.Sprintf("is %v; it must be positive and at most %v", *value, limit))
	}
	*value = cmp.Or(*value, fallback)
}

// Resolve returns c with its defaults filled in, or the error that New would.
func (c Config) Resolve() (Config, error) {
	var p problems
	setting(&p, "Concurrency", &c.Concurrency, DefaultConcurrency, maxCount)
	setting(&p, "Attempts", &c.Attempts, DefaultAttempts, math.MaxInt)
	setting(&p, "Backoff", &c.Backoff, DefaultBackoff, maxDuration)
	setting(&p, "MaxBackoff", &c.MaxBackoff, min(max(c.Backoff, DefaultMaxBackoff), MaxDelay), MaxDelay)
	c.Backoff = min(c.Backoff, MaxDelay)
	if c.MaxBackoff > 0 && c.MaxBackoff < c.Backoff {
		p.add("MaxBackoff", fmt.Sprintf("is %v, which is below the first wait, %v; raise it, or lower the backoff", c.MaxBackoff, c.Backoff))
	}
	setting(&p, "MaxWait", &c.MaxWait, DefaultMaxWait, maxDuration)
	setting(&p, "Timeout", &c.Timeout, DefaultTimeout, maxDuration)
	setting(&p, "DrainTimeout", &c.DrainTimeout, max(c.Timeout, minDefaultDrain), maxDuration)
	setting(&p, "MaxBufferedBytes", &c.MaxBufferedBytes, DefaultMaxBufferedBytes, math.MaxInt/4)
	setting(&p, "MaxBufferedMessages", &c.MaxBufferedMessages, DefaultMaxBufferedMessages, math.MaxInt/4)
	setting(&p, "Prefetch", &c.Prefetch, 0, math.MaxInt/4)
	if c.Timeout > 0 && c.Timeout < time.Millisecond {
		p.add("Timeout", fmt.Sprintf("is %v, in which no handler can finish; give it a unit, as in 30*time.Second", c.Timeout))
	}
	if c.Start.Time.After(time.Now().Add(time.Minute)) {
		p.add("Start", fmt.Sprintf("is %s, which is in the future; check its zone, or start at the latest", c.Start.Time.Format(time.RFC3339)))
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())

	if (c.Handler == nil) == (c.BatchHandler == nil) {
		p.add("Handler", "or BatchHandler must be set, and not both")
	}
	c.Order = cmp.Or(c.Order, OrderKey)
	if !slices.Contains([]Order{OrderKey, OrderKeyAcrossTopics, OrderPartition, OrderNone}, c.Order) {
		p.add("Order", fmt.Sprintf("is %q; use key, key-across-topics, partition or none", c.Order))
	}
	c.resolveBatches(&p)
	c.OnExhausted = cmp.Or(c.OnExhausted, ExhaustedDeadLetter)
	if c.OnExhausted != ExhaustedDeadLetter && c.OnExhausted != ExhaustedHold {
		p.add("OnExhausted", fmt.Sprintf("is %q; use dead-letter or hold", c.OnExhausted))
	}
	if c.Rate != 0 && !(c.Rate >= minRate) {
		p.add("Rate", fmt.Sprintf("is %v; use at least %v messages a second, or 0 for no limit", c.Rate, minRate))
	}
	if c.GroupRate != 0 && !(c.GroupRate >= minRate && c.GroupRate <= member.MaxGroupRate) {
		p.add("GroupRate", fmt.Sprintf("is %v; use %v to %d messages a second, or 0 for no limit", c.GroupRate, minRate, member.MaxGroupRate))
	}
	if c.Broker == nil {
		p.add("Broker", "is missing; open a driver, such as kafka.Open")
	} else {
		c.resolveNames(&p)
		c.resolveMember(&p)
		c.resolveCanary(&p)
		c.checkRenamed(&p)
		c.checkOrder(&p)
		if refuse := c.Broker.Traits().Refuse; refuse != nil {
			if err := refuse(new(c.subscription())); err != nil {
				p.add("Broker", "does not fit the other settings: "+err.Error())
			}
		}
	}
	return c, errors.Join(p...)
}

// resolveBatches fills in and checks the limits of a batch.
func (c *Config) resolveBatches(p *problems) {
	if c.BatchHandler == nil {
		refuse := func(field string, isSet bool) {
			if isSet {
				p.add(field, "needs a BatchHandler")
			}
		}
		refuse("BatchSize", c.BatchSize > 1)
		refuse("BatchBytes", c.BatchBytes != 0)
		refuse("BatchWait", c.BatchWait != 0)
		refuse("BatchPerKey", c.BatchPerKey > 1)
		c.BatchSize, c.BatchPerKey = 1, 1
		return
	}
	setting(p, "BatchSize", &c.BatchSize, DefaultBatchSize, maxCount)
	setting(p, "BatchBytes", &c.BatchBytes, DefaultBatchBytes, math.MaxInt/4)
	setting(p, "BatchWait", &c.BatchWait, 0, maxBatchWait)
	setting(p, "BatchPerKey", &c.BatchPerKey, 1, maxCount)
	if c.BatchPerKey > 1 && c.Order != OrderKey && c.Order != OrderKeyAcrossTopics {
		p.add("BatchPerKey", fmt.Sprintf("has no meaning with the order %q, where a batch takes messages whatever their keys; leave it out", c.Order))
	}
}

// checkOrder refuses an order that the broker cannot keep.
func (c *Config) checkOrder(p *problems) {
	if traits := c.Broker.Traits(); c.Order == OrderKeyAcrossTopics && !traits.Merges {
		p.add("Order", fmt.Sprintf("is %s, which needs Kafka; on %s weir cannot keep a key's topics on one member, so use key", c.Order, traits.Name))
	}
}

// Plan returns all that c uses at its broker, with the least permissions on each, for a group of up to
// so many members. It does no I/O, and needs no handler. The error is as that of New.
func (c Config) Plan(members int) (ops.Plan, error) {
	c.Handler = Ignore
	c.BatchHandler = nil
	c.BatchSize, c.BatchBytes, c.BatchPerKey, c.BatchWait = 0, 0, 0, 0
	c.Canary = nil
	c, err := c.Resolve()
	if err != nil {
		return ops.Plan{}, err
	}
	return c.plan(members), nil
}

// plan returns the driver's plan, or an empty one if the driver makes none.
func (c *Config) plan(members int) ops.Plan {
	if planner, ok := c.Broker.(ops.Planner); ok {
		return planner.Plan(new(c.subscription()), members)
	}
	return ops.Plan{}
}

// unfilled matches a placeholder that is left in a name.
var unfilled = regexp.MustCompile(`\{.*\}`)

// resolveNames checks the names of the topics, the group and the destinations of dead letters.
func (c *Config) resolveNames(p *problems) {
	traits := c.Broker.Traits()
	c.Topics = slices.Clone(c.Topics)
	for i, topic := range c.Topics {
		c.Topics[i] = traits.Canonical(topic)
	}
	switch {
	case c.TopicPattern != "":
		c.checkPattern(p)
	case len(c.Topics) == 0:
		p.add("Topics", "is missing; name a topic or queue to consume")
	case !traits.Log:
		c.Group = cmp.Or(c.Group, c.Topics[0])
	}
	if traits.Log && c.Group == "" {
		p.add("Group", "is missing; "+traits.Name+" keeps the position under the group's name")
	}
	if traits.NoDots && strings.Contains(c.Group, ".") {
		p.add("Group", fmt.Sprintf("is %q, and a name on %s cannot have a dot", c.Group, traits.Name))
		return
	}
	if !traits.Log && c.Start.From != broker.FromEarliest {
		p.add("Start", "has no meaning on "+traits.Name+", whose queues keep no position; leave it out")
	}

	for i, topic := range c.Topics {
		dest := c.deadLetterOf(topic)
		if err := traits.CheckName(topic); err != nil {
			p.add("Topics", fmt.Sprintf("has %q: %v", topic, err))
			c.suggestPattern(p, topic)
		} else if slices.Contains(c.Topics[:i], topic) {
			p.add("Topics", fmt.Sprintf("has %q twice", topic))
		} else if strings.HasPrefix(strings.ToLower(dest), broker.ExchangePrefix) && !traits.Exchanges {
			p.add("DeadLetter", fmt.Sprintf("is %q, and %s has no exchanges; give a name alone", dest, traits.Name))
		} else if unfilled.MatchString(dest) && !unfilled.MatchString(topic+c.Group) {
			p.add("DeadLetter", fmt.Sprintf("would be %q; its placeholders can be {topic} and {group}", dest))
		} else if err := traits.CheckName(dest); err != nil {
			p.add("DeadLetter", fmt.Sprintf("would be %q: %v; give another name, or change the group's", dest, err))
		} else if slices.Contains(c.Topics, dest) {
			p.add("DeadLetter", fmt.Sprintf("would be %q, which is also consumed; give another name", dest))
		}
	}
}

// checkRenamed refuses names under which one topic's replays or locks would be another's.
func (c *Config) checkRenamed(p *problems) {
	traits := c.Broker.Traits()
	if len(traits.Names) == 0 || len(*p) > 0 {
		return
	}
	seen := map[string]ops.Resource{}
	for _, r := range c.plan(1).Resources {
		other, twice := seen[r.String()]
		err := traits.CheckName(r.Name)
		switch {
		case err != nil && traits.Names[r.Role] != "":
			p.add("Names", fmt.Sprintf("makes %s %q: %v", r.Role, r.Name, err))
		case twice && other.Role == r.Role && r.Role != "":
			p.add("Names", fmt.Sprintf("gives %q and %q the same %s, %q; put a placeholder such as {topic} into that name", other.Of, r.Of, r.Role, r.Name))
		case twice && other.Role != r.Role:
			p.add("Names", fmt.Sprintf("would use %s both for %s and for %s; give each a name of its own", &r, other.Uses[0], r.Uses[0]))
		}
		seen[r.String()] = r
	}
}

const (
	// lanSession is the shortest of the drivers' own defaults.
	lanSession = 6 * time.Second
	wanSession = 30 * time.Second

	minHeartbeat = 100 * time.Millisecond
	minSession   = time.Second
	maxSession   = 30 * time.Minute

	// These are the fewest heartbeats in a session, and in GhostAfter. It takes two for a
	// member to learn that the others fail too.
	beatsInSession = 3
	beatsToGhost   = 3
)

// resolveTimeouts fills in the session timeout, the heartbeat interval and GhostAfter, and checks that they fit together.
func (c *Config) resolveTimeouts(p *problems) {
	ofURL := c.Broker.Traits().SessionTimeout
	interval := time.Second
	if c.SessionTimeout != 0 && ofURL != 0 {
		p.add("SessionTimeout", "is also set by the broker's URL; keep one")
	} else if c.SessionTimeout != 0 && (c.SessionTimeout < minSession || c.SessionTimeout > maxSession) {
		p.add("SessionTimeout", fmt.Sprintf("is %v; use %v to %v", c.SessionTimeout, minSession, maxSession))
		return
	}
	c.Network = cmp.Or(c.Network, NetworkLAN)
	switch c.Network {
	case NetworkLAN:
	case NetworkWAN:
		interval = member.MaxInterval
		if ofURL == 0 {
			c.SessionTimeout = cmp.Or(c.SessionTimeout, wanSession)
		}
	default:
		p.add("Network", fmt.Sprintf("is %q; use lan or wan", c.Network))
	}

	session := cmp.Or(ofURL, c.SessionTimeout, lanSession)
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, min(interval, session/beatsInSession))
	switch {
	case c.HeartbeatInterval < minHeartbeat || c.HeartbeatInterval > member.MaxInterval:
		p.add("HeartbeatInterval", fmt.Sprintf("is %v; use %v to %v", c.HeartbeatInterval, minHeartbeat, member.MaxInterval))
		return
	case beatsInSession*c.HeartbeatInterval > session:
		p.add("HeartbeatInterval", fmt.Sprintf("is %v, so the broker would drop a member (after %v) before it has missed %d; lower it, or raise the session timeout",
			c.HeartbeatInterval, session, beatsInSession))
	}
	least := beatsToGhost * c.HeartbeatInterval
	c.GhostAfter = cmp.Or(c.GhostAfter, least)
	if c.GhostAfter < least {
		p.add("GhostAfter", fmt.Sprintf("is %v, too soon to know whether the others fail too; use at least %v, or lower the heartbeat interval", c.GhostAfter, least))
	}
}

// resolveMember fills in and checks what the member tells its group.
func (c *Config) resolveMember(p *problems) {
	c.Env = cmp.Or(c.Env, DefaultEnv)
	c.Service = cmp.Or(c.Service, member.ServiceOf(c.Group))
	for _, name := range [][2]string{{"Env", c.Env}, {"Service", c.Service}} {
		if err := member.CheckName(name[1]); err != nil {
			p.add(name[0], fmt.Sprintf("is %.80q; %v", name[1], err))
		}
	}
	if len(c.AppVersion) > member.MaxText {
		p.add("AppVersion", fmt.Sprintf("has more than %d bytes", member.MaxText))
	}
	c.Weight = cmp.Or(c.Weight, 1)
	if !(c.Weight >= fleet.MinWeight && c.Weight <= fleet.MaxWeight) {
		p.add("Weight", fmt.Sprintf("is %v; use %v to %v", c.Weight, fleet.MinWeight, fleet.MaxWeight))
	}
	if _, hasFeeds := c.Broker.(broker.Controller); c.GroupRate != 0 && !hasFeeds {
		p.add("GroupRate", "needs heartbeats, which the driver of "+c.Broker.Traits().Name+" does not carry; limit the rate of each member instead")
	}
	if c.Load == nil {
		c.Load = fleet.ProcessLoad()
	}
	c.resolveTimeouts(p)
}

// resolveCanary checks the canary's settings.
func (c *Config) resolveCanary(p *problems) {
	k := c.Canary
	switch {
	case c.CanaryFleet && k != nil:
		p.add("CanaryFleet", "makes the handler itself the canary, so it takes no second one")
	case c.CanaryFleet && (c.Broker.Traits().Log || c.Broker.Traits().KeyedQueue):
		p.add("CanaryFleet", "needs a broker that routes messages to queues; on "+c.Broker.Traits().Name+", use a canary handler")
	case k == nil:
	case (k.Handler == nil) != (c.Handler == nil) || (k.BatchHandler == nil) != (c.BatchHandler == nil):
		p.add("Canary", "needs the same kind of handler as the stable one")
	default:
		c.Canary = new(*k)
		if err := (fleet.Canary{Percent: k.Percent, Header: k.Header}).Check(); err != nil {
			p.add("Canary", "is wrong: "+err.Error())
		}
	}
}

// deadLetterOf returns the destination of a topic's dead letters.
func (c *Config) deadLetterOf(topic string) string {
	if c.TopicPattern != "" && c.DeadLetter == "" {
		return c.Broker.Traits().SharedDeadLetterName(c.Group)
	}
	return c.Broker.Traits().DeadLettersOf(topic, c.Group, c.DeadLetter)
}

// subscription returns what the driver is asked to consume.
func (c *Config) subscription() broker.Subscription {
	traits := c.Broker.Traits()
	keyed := c.Key != nil || traits.Log || traits.KeyedQueue
	byKey := (c.Order == OrderKey || c.Order == OrderKeyAcrossTopics) && keyed
	sub := broker.Subscription{
		Group:          c.Group,
		Pattern:        c.pattern(),
		Start:          c.Start,
		Ordered:        c.Order == OrderPartition || byKey,
		ByKey:          byKey && c.Key == nil,
		Merge:          c.Order == OrderKeyAcrossTopics && len(c.Topics) > 1,
		Prefetch:       c.Prefetch,
		DrainTimeout:   c.DrainTimeout,
		Logger:         c.Logger,
		Canary:         c.CanaryFleet,
		SessionTimeout: c.SessionTimeout,
	}
	for _, topic := range c.Topics {
		sub.Topics = append(sub.Topics, broker.Topic{Name: topic, DeadLetter: c.deadLetterOf(topic)})
	}
	return sub
}
