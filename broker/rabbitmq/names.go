package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

const maxName = 255

func checkName(name string) error {
	if name == "" || len(name) > maxName || strings.ContainsAny(name, "\r\n") {
		return errors.New("a RabbitMQ queue's name is 1 to 255 bytes, on one line")
	}
	if to, ok := routeOf(name); ok && to.exchange == "" {
		return errors.New("an exchange is exchange:NAME or exchange:NAME/KEY")
	}
	return nil
}

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleSummaries: broker.OfGroup, broker.RoleCommands: broker.OfGroup, broker.RoleMember: broker.OfGroup,
	broker.RoleHeartbeatExchange: broker.OfGroup, broker.RoleCommandExchange: broker.OfGroup,
	broker.RoleLock: broker.OfTopic, broker.RoleMarker: broker.OfTopic, broker.RoleShelf: broker.OfTopic,
	broker.RoleParked: broker.OfTopic, broker.RoleRetry: broker.OfTopic,
	broker.RoleShard: broker.OfTopic, broker.RoleSurge: broker.OfTopic, broker.RoleCanary: broker.OfTopic, broker.RoleRouting: broker.OfTopic,
	broker.RoleReader: broker.OfDeadLetter, broker.RoleCollector: broker.OfBroker,
}

// helperName names a queue that weir keeps beside a user's. It starts with the
// user's name, so that permissions by prefix cover it.
func helperName(queue, role string) string {
	suffix := ".weir." + role
	if len(queue)+len(suffix) > maxName {
		queue = strings.ToValidUTF8(queue[:200], "") + "." + options.Digest(queue)
	}
	return queue + suffix
}

type names broker.Names

// fill gives a role's one placeholder its value. Check has refused any other.
func (n names) fill(role broker.Role, owner string) string {
	return broker.Scope{Topic: owner, Group: owner, DeadLetter: owner}.Fill(n[role])
}

// helper returns the name of what weir keeps beside a queue or for a group. suffix tells several of one role apart.
func (n names) helper(owner string, role broker.Role, suffix ...string) string {
	tail := strings.Join(suffix, "")
	if n[role] != "" {
		return n.fill(role, owner) + tail
	}
	return helperName(owner, string(role)+tail)
}

// lock names a queue's lock, or with a suffix the lock of one of the members that share it.
func (n names) lock(queue, suffix string) string {
	return n.helper(queue, broker.RoleLock, lockSuffix, suffix)
}

// parked names the parking log that goes with the lock of the same suffix.
func (n names) parked(queue, suffix string) string { return n.helper(queue, broker.RoleParked, suffix) }

// readerLock names the lock of whoever reads a queue of dead letters.
func (n names) readerLock(queue string) string { return n.helper(queue, broker.RoleReader, lockSuffix) }

// side names a queue that has some of another's messages.
func (n names) side(queue string, role broker.Role) string {
	return cmp.Or(n.fill(role, queue), queue+"."+string(role))
}

func (n names) shard(queue string, i int) string {
	return n.side(queue, broker.RoleShard) + "." + strconv.Itoa(i)
}

// shardOf returns the number of a queue that is one of a topic's shards.
func (n names) shardOf(topic, queue string) (number string, is bool) {
	return strings.CutPrefix(queue, n.side(topic, broker.RoleShard)+".")
}

// routing names one of the exchanges that lead to a queue and its side queues.
func (n names) routing(queue, part string) string {
	if n[broker.RoleRouting] != "" {
		return n.fill(broker.RoleRouting, queue) + "." + part
	}
	return helperName(queue, part)
}

// topics returns a function that maps a shard or a side queue to the name that it stands behind. It maps any other
// queue to itself.
func (n names) topics() func(queue string) string {
	const hole = "\x00"
	pattern := func(role broker.Role) string {
		return strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(n.side(hole, role), "?")), hole, "(.+)")
	}
	side := regexp.MustCompile("^(?:" + pattern(broker.RoleShard) + `\.\d+|` + pattern(broker.RoleSurge) + "|" + pattern(broker.RoleCanary) + ")$")
	return func(queue string) string {
		if match := side.FindStringSubmatch(queue); match != nil {
			return cmp.Or(match[1:]...)
		}
		return queue
	}
}

// A route is a destination that is an exchange.
type route struct {
	exchange, key string
	keyed         bool // else each message keeps its own
}

// routeOf parses a destination of the form exchange:NAME[/KEY], and reports whether it has that form.
func routeOf(destination string) (to route, is bool) {
	const n = len(broker.ExchangePrefix)
	if len(destination) < n || !strings.EqualFold(destination[:n], broker.ExchangePrefix) {
		return route{}, false
	}
	to.exchange, to.key, to.keyed = strings.Cut(strings.TrimSpace(destination[n:]), "/")
	return to, true
}

func (r route) keyOf(m *broker.Message) string {
	if own, _ := m.Property(broker.RoutingKey); !r.keyed {
		return string(own)
	}
	return r.key
}

// collectorOf returns the queue in which a destination's dead letters can be read.
func (n names) collectorOf(destination string) (string, error) {
	to, is := routeOf(destination)
	if !is {
		return destination, nil
	} else if n[broker.RoleCollector] == "" {
		return "", fmt.Errorf("dead letters go to the exchange %q; name the queue that collects them, with --rename collector=QUEUE", to.exchange)
	}
	return n[broker.RoleCollector], nil
}
