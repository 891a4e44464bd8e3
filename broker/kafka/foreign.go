package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// foreignRecheck is how often a group with a foreign consumer is looked at without a rebalance. A static
// member is replaced without one.
const foreignRecheck = 10 * time.Second

// A foreignWatch knows whether the group has a consumer that knows nothing of parked keys: another program,
// or a weir from before there was parking.
type foreignWatch struct {
	mu         sync.Mutex // is held while claims are told, so that each hears the newest state last
	present    bool
	generation int32     // of the last group that was described at rest
	described  time.Time // when that was
}

// watchForeign describes the group if it has changed, and tells the claims if that changes anything. beforeDrain says
// that partitions are about to move, so that a group in mid-rebalance has to be judged by what little it shows.
func (s *session) watchForeign(ctx context.Context, beforeDrain bool) {
	w := &s.foreign
	_, generation := s.client.GroupMetadata()
	w.mu.Lock()
	isKnown := generation == w.generation && (!w.present || time.Since(w.described) < foreignRecheck)
	w.mu.Unlock()
	if generation <= 0 || isKnown && !beforeDrain {
		return
	}

	asked := time.Now()
	present, atRest, err := s.findForeign(ctx)
	if err != nil {
		s.log.Debug("cannot look for other consumers in the group; weir will try again", "error", err)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if asked.Before(w.described) || !atRest && (!beforeDrain || !present) {
		return
	}
	w.described = asked
	w.generation = 0
	if atRest {
		w.generation = generation
	}
	if present == w.present {
		return
	}
	w.present = present
	if present {
		s.log.Warn("a consumer in the group knows nothing of parked keys, so no more is parked until it has left")
	} else {
		s.log.Info("all consumers in the group know of parked keys again, so parking goes on")
	}
	for _, c := range s.held() {
		c.Foreign(present)
	}
}

// tellForeign tells a new claim, which the session lists already, if there is a foreign consumer.
func (s *session) tellForeign(c *claim) {
	s.foreign.mu.Lock()
	defer s.foreign.mu.Unlock()
	if s.foreign.present {
		c.Foreign(true)
	}
}

// findForeign reports whether the group has a foreign consumer, and whether it is at rest between rebalances.
func (s *session) findForeign(ctx context.Context) (present, atRest bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	groups, err := s.admin.DescribeGroups(ctx, s.sub.Group)
	group := groups[s.sub.Group]
	if hasNewerProtocol(&group, err) {
		newer, err := s.admin.DescribeConsumerGroups(ctx, s.sub.Group)
		present = slices.ContainsFunc(newer[s.sub.Group].Members, func(m kadm.ConsumerGroupMember) bool {
			return !s.broker.isWeirsClientID(m.ClientID)
		})
		return present, true, cmp.Or(err, newer[s.sub.Group].Err)
	}
	present = slices.ContainsFunc(group.Members, func(m kadm.DescribedGroupMember) bool { return s.broker.isForeign(&group, &m) })
	return present, group.State == "Stable", cmp.Or(err, group.Err)
}

// hasNewerProtocol reports whether the answer to DescribeGroups may be about a group with
// group.protocol=consumer, which does not answer to that request.
func hasNewerProtocol(group *kadm.DescribedGroup, err error) bool {
	return errors.Is(group.Err, kerr.GroupIDNotFound) || err == nil && group.State == "Dead"
}

// isForeign reports whether a member may get partitions, and knows nothing of parked keys.
func (b *Broker) isForeign(group *kadm.DescribedGroup, m *kadm.DescribedGroupMember) bool {
	join, ok := m.Join.AsConsumer()
	switch {
	case group.State != "Stable" || !ok: // it shows no subscriptions
		return !b.isWeirsClientID(m.ClientID)
	case len(join.Topics) == 0:
		return false
	case group.Protocol == string(AssignorSticky): // it needs the user data for itself
		return !b.isWeirsClientID(m.ClientID)
	case group.Protocol == string(AssignorCooperativeSticky):
		// So does this. But weir's members alone would have agreed on another assignor, so an id that
		// the user has chosen is likely to be the other program's too.
		return m.ClientID != clientID
	}
	return !userDataOf(join).Parks
}

func (b *Broker) isWeirsClientID(id string) bool {
	return id == clientID || id != "" && id == b.settings.ClientID
}
