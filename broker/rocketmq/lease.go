package rocketmq

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

// The broker's lock on a queue outlives its holder by a minute, and does not outlive the broker. So it only
// picks one of several takers, and keeps orderly Java consumers out. The lease itself is a chain of states
// in a topic that has a queue beside each of the source's:
//
//   - The holder appends its state again and again. Each append must get the offset after its last one.
//   - It starts handlers only for a part of its session, counted from when it sent the last append.
//   - Another takes over when the last state is released, or has been the last for a whole session by the
//     taker's own clock. Its first append must get the offset after that state.
//
// Only a release waits for the disk and the slaves, or a missing slave would stop all consuming. So a master that a
// slave has replaced may still take an append, and the holder also asks the name server which node is the master.
//
// docs/reference/formats.md describes a state.
const (
	stateFormat    = 1
	defaultSession = 6 * time.Second
	relockInterval = 15 * time.Second
)

// A state is one link in a lease's chain.
type state struct {
	Format    int    `json:"format"`
	Holder    string `json:"holder"`
	SessionMS int64  `json:"session"`
	Released  bool   `json:"released,omitzero"`
	Marker    []byte `json:"marker,omitempty"`

	// These are what a Kafka commit's metadata would be.
	Progress string `json:"progress,omitempty"`
	Replays  string `json:"replays,omitempty"`

	// Position and ReplayPosition are the offsets that the holder went on to commit, at the node with the address Master.
	Master         string `json:"master,omitempty"`
	Position       int64  `json:"position,omitzero"`
	ReplayPosition int64  `json:"replay_position,omitzero"`

	// Anchor is set on a queue of a pattern.
	Anchor anchor `json:"anchor,omitzero"`

	// Brokers are all that have queues of the topic, as far as the holder knows.
	Brokers []placement `json:"brokers,omitempty"`
}

// member returns the id of the member that wrote the state.
func (s *state) member() string {
	return s.Holder[:max(0, strings.LastIndex(s.Holder, "@"))]
}

// A leaseView is what has been seen of a lease.
type leaseView struct {
	end   int64     // of the chain
	since time.Time // when that was first seen
	last  *state    // nil until it has been read

	stored     time.Time // when the broker stored last
	failedOver bool      // last has the offsets of another master
}

// readLease updates a view of a queue's lease. Unless now is set, it reads the last state only once the chain
// has stayed the same from one call to the next, since a chain that grows has a live holder.
func (c *client) readLease(ctx context.Context, q queue, group string, s *leaseView, now bool) error {
	if _, err := c.findSides(ctx, q, group); err != nil {
		return err
	}
	chain := c.side(broker.RoleState, q, group)
	end, err := c.offset(ctx, getMaxOffset, chain)
	if err != nil {
		return err
	}
	first := s.since.IsZero()
	if first || end != s.end {
		*s = (leaseView{end: end, since: time.Now()})
		if !first && !now {
			return nil
		}
	}
	if s.last != nil {
		return nil
	}
	r, err := c.recordAt(ctx, chain, group, end-1)
	if err != nil {
		return err
	}
	last := &state{Released: true} // there is none, or it has expired
	if r != nil {
		s.stored = r.stored
		last.Released = false
		if json.Unmarshal(r.body, last) != nil || last.Format < stateFormat {
			last = &state{SessionMS: defaultSession.Milliseconds()}
		} else if last.Format > stateFormat {
			return fmt.Errorf("topic %q has format %d, which needs a newer weir", chain.topic, last.Format)
		}
	}
	s.last = last
	s.failedOver = last.Master != "" && last.Master != q.address
	return nil
}

// isFree reports whether the lease was released, or has run out. It does not trust a release from before a
// failover, since the old master may have had a later holder.
func (v *leaseView) isFree() bool {
	return v.last != nil && (v.last.Released && !v.failedOver || time.Since(v.since).Milliseconds() > v.last.SessionMS)
}

// A lease is a hold on a queue. Its methods must not overlap.
type lease struct {
	client *client
	queue  queue
	group  string
	state  state
	next   int64
	locked time.Time
}

var errOvertaken = errors.New("another member has taken the queue over")

// take takes a queue's lease. It returns session.ErrTaken if the lease is no longer as it was seen.
func (c *client) take(ctx context.Context, q queue, group, member string, sessionTimeout time.Duration, seen leaseView) (*lease, error) {
	// An append after a newer state would break the chain of a holder that is well.
	if end, err := c.offset(ctx, getMaxOffset, c.side(broker.RoleState, q, group)); err != nil {
		return nil, err
	} else if end != seen.end {
		return nil, session.ErrTaken
	}
	l := &lease{client: c, queue: q, group: group, state: *seen.last, next: seen.end}
	l.state.Format = stateFormat
	l.state.Holder = member + "@" + rand.Text()[:8]
	l.state.SessionMS = sessionTimeout.Milliseconds()
	l.state.Released = false
	if seen.last.Holder != "" {
		if err := c.unlock(ctx, q, group, seen.last.Holder); err != nil {
			return nil, err
		}
	}
	// Nobody could free a lock whose holder is in no state, so this must not be cut short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalRequestTimeout)
	defer cancel()
	if err := l.renew(ctx); err != nil {
		l.unlock()
		if errors.Is(err, errOvertaken) {
			err = session.ErrTaken
		}
		return nil, err
	}
	return l, nil
}

// renew appends the state to the chain. It returns errOvertaken if another member has appended since.
func (l *lease) renew(ctx context.Context) error {
	if sent := time.Now(); sent.Sub(l.locked) > relockInterval {
		if mine, err := l.client.lock(ctx, l.queue, l.group, l.state.Holder); err != nil {
			return err
		} else if !mine {
			return errOvertaken
		}
		l.locked = sent
	}
	// The answer is at most a sixth of a session old, and handlers start for four fifths of one. So they have
	// stopped starting before a whole session has passed on a new master.
	master := l.client.recentMaster(ctx, l.queue, l.session()/6)
	if master != "" && master != l.queue.address {
		return fmt.Errorf("the master of broker %s is now %s", l.queue.name, master)
	}
	// Without the name server's word, the slaves have to confirm the append, which they do not for a replaced master.
	masterKnown := master != ""
	var one record
	one.body, _ = json.Marshal(l.state) // it has only text and numbers
	if _, unconfirmed := l.client.unconfirmed.Load(l.queue.node); masterKnown && (!l.state.Released || unconfirmed) {
		one.fields = noWait
	}
	offset, err := l.client.send(ctx, l.client.side(broker.RoleState, l.queue, l.group), one)
	if masterKnown && errors.Is(err, errNotDurable) {
		err = nil
	}
	if err != nil {
		return err
	}
	if offset != l.next {
		return errOvertaken
	}
	l.next++
	return nil
}

func (l *lease) session() time.Duration { return time.Duration(l.state.SessionMS) * time.Millisecond }

// A recentRoute is the last answer about a topic's masters, which the leases on its queues share.
type recentRoute struct {
	mu    sync.Mutex
	asked time.Time
	nodes []node // none if there was no answer
}

// recentMaster returns the address that the name server gave for a queue's master at most maxAge ago, or else "".
func (c *client) recentMaster(ctx context.Context, q queue, maxAge time.Duration) string {
	oldest := time.Now().Add(-maxAge)
	entry, _ := c.recentRoutes.LoadOrStore(q.topic, new(recentRoute))
	recent := entry.(*recentRoute)
	recent.mu.Lock()
	defer recent.mu.Unlock()
	if recent.asked.Before(oldest) {
		asking, cancel := context.WithTimeout(ctx, min(maxAge, time.Second))
		defer cancel()
		recent.asked = time.Now()
		r, _ := c.route(asking, q.topic) // refreshRoute reports a failure
		recent.nodes = r.nodes
	}
	for _, n := range recent.nodes {
		if n.name == q.name {
			return n.address
		}
	}
	return ""
}

// release appends a state that lets the next member take the lease at once.
func (l *lease) release(ctx context.Context) error {
	l.state.Released = true
	return l.renew(ctx)
}

func (l *lease) unlock() { l.client.tryUnlock(l.queue, l.group, l.state.Holder) }

// tryUnlock frees the broker's lock on a queue. If that fails, the lock runs out by itself.
func (c *client) tryUnlock(q queue, group, holder string) {
	ctx, cancel := context.WithTimeout(context.Background(), finalRequestTimeout/4)
	defer cancel()
	_ = c.unlock(ctx, q, group, holder)
}
