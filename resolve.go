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
	"github.com/weir/weir/fleet"
)

// Limits that keep the arithmetic on counts and times from overflowing.
const (
	maxCount    = fleet.MaxConcurrency
	maxDuration = 365 * 24 * time.Hour
	minRate     = fleet.MinRate
)

// minDefaultDrain leaves a drain time for dead letters, OnRevoke and late replies, however short the timeout is.
const minDefaultDrain = 25 * time.Second

// A ConfigError is a problem with one field of a Config.
type ConfigError struct {
	Field   string
	Problem string
}

func (e *ConfigError) Error() string { return "Config." + e.Field + " " + e.Problem }

type problems []error

func (p *problems) add(field, problem string) { *p = append(*p, &ConfigError{field, problem}) }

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

	switch {
	case (c.Handler == nil) == (c.BatchHandler == nil):
		p.add("Handler", "or BatchHandler must be set, and not both")
	case c.BatchHandler != nil:
		setting(&p, "BatchSize", &c.BatchSize, DefaultBatchSize, maxCount)
	case c.BatchSize > 1:
		p.add("BatchSize", "needs a BatchHandler")
	default:
		c.BatchSize = 1
	}
	if c.Order = cmp.Or(c.Order, OrderKey); !slices.Contains([]Order{OrderKey, OrderPartition, OrderNone}, c.Order) {
		p.add("Order", fmt.Sprintf("is %q; use key, partition or none", c.Order))
	}
	if c.OnExhausted = cmp.Or(c.OnExhausted, ExhaustedDeadLetter); c.OnExhausted != ExhaustedDeadLetter && c.OnExhausted != ExhaustedHold {
		p.add("OnExhausted", fmt.Sprintf("is %q; use dead-letter or hold", c.OnExhausted))
	}
	if c.Rate != 0 && !(c.Rate >= minRate) {
		p.add("Rate", fmt.Sprintf("is %v; use at least %v messages a second, or 0 for no limit", c.Rate, minRate))
	}
	if c.Broker == nil {
		p.add("Broker", "is missing; open a driver, such as kafka.Open")
	} else {
		c.resolveNames(&p)
		c.resolveMember(&p)
		c.resolveCanary(&p)
		c.checkRenamed(&p)
		if refuse := c.Broker.Traits().Refuse; refuse != nil {
			if err := refuse(new(c.subscription())); err != nil {
				p.add("Broker", "does not fit the other settings: "+err.Error())
			}
		}
	}
	return c, errors.Join(p...)
}

var unfilled = regexp.MustCompile(`\{.*\}`)

func (c *Config) resolveNames(p *problems) {
	traits := c.Broker.Traits()
	c.Topics = slices.Clone(c.Topics)
	for i, topic := range c.Topics {
		c.Topics[i] = traits.Canonical(topic)
	}
	if len(c.Topics) == 0 {
		p.add("Topics", "is missing; name a topic or queue to consume")
	} else if !traits.Log {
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

func (c *Config) deadLetterOf(topic string) string {
	return c.Broker.Traits().DeadLettersOf(topic, c.Group, c.DeadLetter)
}

func (c *Config) subscription() broker.Subscription {
	traits := c.Broker.Traits()
	keyed := c.Key != nil || traits.Log || traits.KeyedQueue
	sub := broker.Subscription{
		Group:          c.Group,
		Start:          c.Start,
		Ordered:        c.Order == OrderPartition || c.Order == OrderKey && keyed,
		ByKey:          c.Order == OrderKey && keyed && c.Key == nil,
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
