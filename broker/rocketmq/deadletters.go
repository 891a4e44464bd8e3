package rocketmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/deadletters"
	"github.com/weir/weir/broker/internal/replayed"
	"github.com/weir/weir/broker/internal/tombstones"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// Each broker has the tombstones of its own dead letters, by queue id, so they hold whichever others are up.

// A letterQueue is one queue of dead letters, as it was when it was opened.
type letterQueue struct {
	queue
	span       ops.Span
	tombstones tombstones.Set

	// These describe the last batch of a renewal.
	renewing             bool // it is under way, or was cut short
	copiesFrom, copiesTo int64
	replaced             []int64 // the receipts of letters that have a copy, and no tombstone yet
}

// partition returns the queue's dead letters. Its tombstones go by the queue's id.
func (q *letterQueue) partition() deadletters.Partition {
	return deadletters.Partition{ID: int32(q.id), Stored: q.span, Tombstones: q.tombstones}
}

// openDeadLetters reads the span and the tombstones of each queue of a destination.
func (c *client) openDeadLetters(ctx context.Context, destination string) ([]letterQueue, error) {
	r, err := c.route(ctx, destination)
	if err != nil {
		return nil, err
	}
	return c.openLetterQueues(ctx, r)
}

// openLetterQueues is openDeadLetters for the queues of a route.
func (c *client) openLetterQueues(ctx context.Context, r route) (letterQueues []letterQueue, err error) {
	for i := 0; err == nil && i < len(r.readable); i++ {
		s := letterQueue{queue: r.readable[i], tombstones: tombstones.Set{}}
		s.span, err = c.span(ctx, s.queue)
		if err == nil && s.span.From < s.span.To {
			err = c.readTombstones(ctx, &s)
		}
		letterQueues = append(letterQueues, s)
	}
	return letterQueues, err
}

// readTombstones reads a queue's tombstones. It skips any that are older than the first letter, since those
// may be for an earlier topic of that name.
func (c *client) readTombstones(ctx context.Context, s *letterQueue) error {
	list := queue{node: s.node, topic: c.tombstoneTopic(s.topic)}
	stored, err := c.span(ctx, list)
	if err != nil || stored.From == stored.To {
		return err
	}
	first, err := c.recordAt(ctx, s.queue, toolGroup, s.span.From)
	if err != nil {
		return err
	}
	err = c.scan(ctx, list, toolGroup, stored, func(r *record) error {
		if first != nil && r.physical < first.physical {
			return nil
		}
		s.noteRenewal(r)
		return s.tombstones.Add("", r.body)
	})
	if err != nil {
		return err
	}
	return c.readCopies(ctx, s)
}

// eachLetter calls each for the dead letters that have no tombstone.
func (c *client) eachLetter(ctx context.Context, letterQueues []letterQueue, each func(*broker.Message) error) error {
	for i, s := range letterQueues {
		p := s.partition()
		err := c.scan(ctx, s.queue, toolGroup, p.Live(), func(r *record) error {
			if !p.IsLive(r.offset) {
				return nil
			}
			m := messageOf(s.queue, int32(i), asFirstStored(r))
			m.Receipt = tombstones.Receipt(int32(i), r.offset)
			return each(&m)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CountDeadLetters implements ops.DeadLetterStore.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (n int64, err error) {
	if err := b.tools.checkAllReachable(ctx, destination); err != nil {
		return 0, prefix.OfTopic(destination, err)
	}
	letterQueues, err := b.tools.openDeadLetters(ctx, destination)
	for _, s := range letterQueues {
		n += deadletters.Count(s.partition())
	}
	return n, prefix.OfTopic(destination, err)
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	letterQueues, err := b.tools.openDeadLetters(ctx, destination)
	if err == nil {
		err = b.tools.eachLetter(ctx, letterQueues, each)
	}
	return prefix.OfTopic(destination, err)
}

// A deadLetterLock implements ops.DeadLetterLock with the lock on the tombstones' queue at each broker. The
// partition in its receipts is an index into letterQueues.
type deadLetterLock struct {
	*client
	name, holder string
	lists        []queue
	letterQueues []letterQueue
	sources      map[string]route // whose retry topic is ready
	stop         func()

	refused int  // letters whose copies the broker has not taken
	inDoubt bool // a copy may still be on its way, so the lock is left to run out
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	h := &deadLetterLock{client: b.tools, name: destination, holder: rand.Text(), sources: map[string]route{}, stop: func() {}}
	r, err := h.route(ctx, destination)
	if err == nil {
		err = h.open(ctx, r, lockPatience)
	}
	if err == nil {
		err = h.eachLetter(ctx, h.letterQueues, each)
	}
	if err != nil {
		return nil, errors.Join(prefix.OfTopic(destination, err), h.Close())
	}
	return h, nil
}

// lockPatience is how long a replay or purge waits for the lock, which a member has while it renews letters.
const lockPatience = 5 * time.Second

var errLocked = errors.New("another replay or purge is under way, or a member is renewing the dead letters, or one of those was killed within the last minute; try again then")

// open takes the locks, for which it waits up to patience, and keeps renewing them. It then reads the queues,
// and completes any renewal that was cut short.
func (l *deadLetterLock) open(ctx context.Context, r route, patience time.Duration) (err error) {
	for i := 0; err == nil && i < len(r.nodes); i++ {
		l.lists = append(l.lists, queue{node: r.nodes[i], topic: l.tombstoneTopic(l.name)})
		err = l.ensureOnNode(ctx, r.nodes[i], l.tombstoneTopic(l.name), 1, false)
	}
	if err != nil {
		return err
	}
	err = l.relock(ctx)
	for began := time.Now(); errors.Is(err, errLocked) && time.Since(began) < patience && pause.For(ctx, patience/50); {
		err = l.relock(ctx)
	}
	if err != nil {
		return err
	}
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pause.For(renewing, relockInterval) {
			_ = l.relock(renewing) // each batch checks it too
		}
	})
	l.stop = func() {
		stop()
		renewer.Wait()
	}
	l.letterQueues, err = l.openLetterQueues(ctx, r)
	for i := 0; err == nil && i < len(l.letterQueues); i++ {
		if s := &l.letterQueues[i]; s.renewing {
			err = l.finishRenewal(ctx, s, s.span.To)
		}
	}
	return err
}

// relock takes or renews the lock at each broker. It returns errLocked if another has one.
func (l *deadLetterLock) relock(ctx context.Context) error {
	for _, list := range l.lists {
		if mine, err := l.lock(ctx, list, toolGroup, l.holder); err != nil || !mine {
			return cmp.Or(err, errLocked)
		}
	}
	return nil
}

// addTombstones stores the tombstones of some dead letters, each at the broker that has the letter.
func (l *deadLetterLock) addTombstones(ctx context.Context, action tombstones.Action, receipts []int64) error {
	byNode := map[node][]int64{}
	for _, receipt := range receipts {
		i, offset := tombstones.Unpack(receipt)
		s := &l.letterQueues[i]
		byNode[s.node] = append(byNode[s.node], tombstones.Receipt(int32(s.id), offset))
	}
	for n, receipts := range byNode {
		if err := l.appendTombstones(ctx, n, record{body: tombstones.Record("", action, receipts)}); err != nil {
			return err
		}
	}
	return nil
}

// appendTombstones returns once readers see the record in a node's queue of tombstones.
func (l *deadLetterLock) appendTombstones(ctx context.Context, n node, r record) error {
	list := queue{node: n, topic: l.tombstoneTopic(l.name)}
	offset, err := l.send(ctx, list, r)
	if err == nil { // the broker shows it to readers a moment later
		_, err = l.pull(ctx, list, pull{group: toolGroup, from: offset, count: 1, wait: longPoll})
	}
	return prefix.OfTopic(list.topic, err)
}

// sourceQueueOf returns the queue that a message came from, or else the one for its key.
func sourceQueueOf(m *broker.Message, source *route) (queue, error) {
	from, _ := m.Property(queueProperty)
	if i := slices.IndexFunc(source.readable, func(q queue) bool { return q.String() == string(from) }); i >= 0 && m.Partition >= 0 {
		return source.readable[i], nil
	} else if len(source.readable) == 0 {
		return queue{}, fmt.Errorf("%w: it has no queue that may be read", broker.ErrDenied)
	}
	return queueOf(m.BrokerKey, source.readable), nil
}

// Replay implements ops.DeadLetterLock. For each queue it sends the copies to the retry topic, and then stores
// their tombstones. A crash between the two leaves those letters to be replayed again.
func (l *deadLetterLock) Replay(ctx context.Context, group, topic string, msgs []broker.Message) (sent int, err error) {
	source, ready := l.sources[topic]
	if !ready {
		source, err = l.route(ctx, topic)
		if err == nil {
			err = l.prepareRetry(ctx, &source, group)
		}
		l.sources[topic] = source
	}
	if err = cmp.Or(err, l.relock(ctx)); err != nil {
		return 0, prefix.OfTopic(topic, err)
	}
	var queues []queue
	records := map[queue][]record{}
	receipts := map[queue][]int64{}
	for i := range msgs {
		m := &msgs[i]
		q, err := sourceQueueOf(m, &source)
		one, tooLarge := recordOf(m, m.BrokerKey, time.Time{}, replayed.Headers(m)...)
		if err = cmp.Or(err, tooLarge); err != nil {
			return 0, prefix.OfTopic(topic, err)
		}
		if records[q] == nil {
			queues = append(queues, q)
		}
		records[q] = append(records[q], one)
		receipts[q] = append(receipts[q], m.Receipt)
	}
	// A copy that is not confirmed would run, and leave its letter to be replayed again.
	for _, q := range queues {
		retry := l.side(broker.RoleRetry, q, group)
		if err := l.checkDurable(ctx, retry); err != nil {
			return 0, prefix.OfTopic(retry.topic, err)
		}
	}
	for _, q := range queues {
		retry := l.side(broker.RoleRetry, q, group)
		n, failure := l.sendAll(ctx, retry, records[q])
		if err := l.addTombstones(ctx, tombstones.Replayed, receipts[q][:n]); err != nil {
			return sent, err
		}
		sent += n
		if failure != nil {
			return sent, prefix.OfTopic(retry.topic, failure)
		}
	}
	return sent, nil
}

func (l *deadLetterLock) Purge(ctx context.Context, receipts []int64) error {
	if err := l.relock(ctx); err != nil {
		return prefix.OfTopic(l.name, err)
	}
	return l.addTombstones(ctx, tombstones.Purged, receipts)
}

// Close implements ops.DeadLetterLock. It leaves the locks to run out if a copy may still be on its way.
func (l *deadLetterLock) Close() error {
	l.stop()
	if l.inDoubt {
		return nil
	}
	for _, list := range l.lists {
		l.tryUnlock(list, toolGroup, l.holder)
	}
	return nil
}
