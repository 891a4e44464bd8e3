package activemq

import (
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/options"
)

var roles = map[broker.Role]broker.Scope{
	broker.RoleHeartbeats: broker.OfGroup, broker.RoleSummaries: broker.OfGroup, broker.RoleHistory: broker.OfGroup, broker.RoleCommands: broker.OfGroup,
	broker.RoleSeat: broker.OfTopic, broker.RoleShelf: broker.OfTopic,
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
