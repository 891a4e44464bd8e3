package activemq

import (
	"strconv"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleSummaries: broker.OfGroup, broker.RoleHistory: broker.OfGroup, broker.RoleCommands: broker.OfGroup,
	broker.RoleSeat: broker.OfTopic, broker.RoleShelf: broker.OfTopic, broker.RoleRetry: broker.OfTopic, broker.RoleParked: broker.OfTopic,
}

// helperName returns the name of one of weir's own queues or topics. owner is a queue or a group. By default
// the name starts with that, so that permissions by prefix cover it.
func (b *Broker) helperName(owner string, role broker.Role) string {
	base := owner
	if checkName(base) != nil {
		base = options.Digest(base)
	}
	return b.common.Names.Of(role, broker.Scope{Topic: owner, Group: owner}, base+".weir."+string(role))
}

// lockName returns the name of the queue behind one of a queue's locks.
func (b *Broker) lockName(queue, lock string) string {
	return b.helperName(queue, broker.RoleSeat) + "." + lock
}

// orderedNumber stands for the one lock and log of an ordered queue. Members that share a queue have numbers from 1 on.
const orderedNumber = 0

// numberedLock returns the name of the lock that has a number.
func (b *Broker) numberedLock(queue string, number int) string {
	if number == orderedNumber {
		return b.lockName(queue, orderLock)
	}
	return b.lockName(queue, strconv.Itoa(number))
}

// parkedName returns the name of the parking log that belongs to the lock with a number.
func (b *Broker) parkedName(queue string, number int) string {
	name := b.helperName(queue, broker.RoleParked)
	if number == orderedNumber {
		return name
	}
	return name + "." + strconv.Itoa(number)
}
