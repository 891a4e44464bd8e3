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

// Each broker has the marks of its own dead letters, by queue id, so they hold whichever others are up.

// A shelf is one queue of dead letters, as it was when it was opened.
type shelf struct {
	queue
	span  ops.Span
	marks tombstones.Set

	// These describe the last batch of a renewal.
	renewing             bool // it is under way, or was cut short
	copiesFrom, copiesTo int64
	replaced             []int64 // the receipts of letters that have a copy, and no mark yet
}

// partition returns the queue's dead letters. Its tombstones go by the queue's id.
func (s *shelf) partition() deadletters.Partition {
	return deadletters.Partition{ID: int32(s.id), Stored: s.span, Tombstones: s.marks}
}

func (c *client) openArchive(ctx context.Context, destination string) ([]shelf, error) {
	r, err := c.route(ctx, destination)
	if err != nil {
		return nil, err
	}
	return c.openShelves(ctx, r)
}

func (c *client) openShelves(ctx context.Context, r route) (shelves []shelf, err error) {
	for i := 0; err == nil && i < len(r.readable); i++ {
		s := shelf{queue: r.readable[i], marks: tombstones.Set{}}
		s.span, err = c.span(ctx, s.queue)
		if err == nil && s.span.From < s.span.To {
			err = c.readMarks(ctx, &s)
		}
		shelves = append(shelves, s)
	}
	return shelves, err
}

// readMarks passes over any that are older than the first letter, which may be of an earlier topic of that name.
func (c *client) readMarks(ctx context.Context, s *shelf) error {
	list := queue{node: s.node, topic: c.marksTopic(s.topic)}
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
		return s.marks.Add("", r.body)
	})
	if err != nil {
		return err
	}
	return c.readCopies(ctx, s)
}

func (c *client) eachLetter(ctx context.Context, shelves []shelf, each func(*broker.Message) error) error {
	for i, s := range shelves {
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
	if err := b.tools.checkWhole(ctx, destination); err != nil {
		return 0, ofTopic(destination, err)
	}
	shelves, err := b.tools.openArchive(ctx, destination)
	for _, s := range shelves {
		n += deadletters.Count(s.partition())
	}
	return n, ofTopic(destination, err)
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	shelves, err := b.tools.openArchive(ctx, destination)
	if err == nil {
		err = b.tools.eachLetter(ctx, shelves, each)
	}
	return ofTopic(destination, err)
}

// A hold has the lock on the list of marks at each broker. Its receipts have a place in shelves for their partition.
type hold struct {
	*client
	name, holder string
	lists        []queue
	shelves      []shelf
	sources      map[string]route // whose retry topic is ready
	stop         func()

	refused int  // letters whose copies the broker has not taken
	inDoubt bool // a copy may still be on its way, so the lock is left to run out
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	h := &hold{client: b.tools, name: destination, holder: rand.Text(), sources: map[string]route{}, stop: func() {}}
	r, err := h.route(ctx, destination)
	if err == nil {
		err = h.open(ctx, r, lockPatience)
	}
	if err == nil {
		err = h.eachLetter(ctx, h.shelves, each)
	}
	if err != nil {
		return nil, errors.Join(ofTopic(destination, err), h.Close())
	}
	return h, nil
}

// lockPatience is how long a replay or purge waits for the lock, which a member has while it renews letters.
const lockPatience = 5 * time.Second

var errLocked = errors.New("another replay or purge is under way, or a member is renewing the dead letters, or one of those was killed within the last minute; try again then")

func (h *hold) open(ctx context.Context, r route, patience time.Duration) (err error) {
	for i := 0; err == nil && i < len(r.nodes); i++ {
		h.lists = append(h.lists, queue{node: r.nodes[i], topic: h.marksTopic(h.name)})
		err = h.provide(ctx, r.nodes[i], h.marksTopic(h.name), 1, false)
	}
	if err != nil {
		return err
	}
	err = h.relock(ctx)
	for began := time.Now(); errors.Is(err, errLocked) && time.Since(began) < patience && pause.For(ctx, patience/50); {
		err = h.relock(ctx)
	}
	if err != nil {
		return err
	}
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pause.For(renewing, relockInterval) {
			_ = h.relock(renewing) // each batch checks it too
		}
	})
	h.stop = func() {
		stop()
		renewer.Wait()
	}
	h.shelves, err = h.openShelves(ctx, r)
	for i := 0; err == nil && i < len(h.shelves); i++ {
		if s := &h.shelves[i]; s.renewing {
			err = h.finishRenewal(ctx, s, s.span.To)
		}
	}
	return err
}

func (h *hold) relock(ctx context.Context) error {
	for _, list := range h.lists {
		if mine, err := h.lock(ctx, list, toolGroup, h.holder); err != nil || !mine {
			return cmp.Or(err, errLocked)
		}
	}
	return nil
}

func (h *hold) mark(ctx context.Context, action tombstones.Action, receipts []int64) error {
	byNode := map[node][]int64{}
	for _, receipt := range receipts {
		i, offset := tombstones.Unpack(receipt)
		s := &h.shelves[i]
		byNode[s.node] = append(byNode[s.node], tombstones.Receipt(int32(s.id), offset))
	}
	for n, receipts := range byNode {
		if err := h.appendMark(ctx, n, record{body: tombstones.Record("", action, receipts)}); err != nil {
			return err
		}
	}
	return nil
}

// appendMark returns once readers see the record in a node's list of marks.
func (h *hold) appendMark(ctx context.Context, n node, mark record) error {
	list := queue{node: n, topic: h.marksTopic(h.name)}
	offset, err := h.send(ctx, list, mark)
	if err == nil { // the broker shows it to readers a moment later
		_, err = h.pull(ctx, list, pull{group: toolGroup, from: offset, count: 1, wait: longPoll})
	}
	return ofTopic(list.topic, err)
}

// homeOf returns the queue that a message came from, or else the one for its key.
func homeOf(m *broker.Message, source *route) (queue, error) {
	from, _ := m.Property(queueProperty)
	if i := slices.IndexFunc(source.readable, func(q queue) bool { return q.String() == string(from) }); i >= 0 && m.Partition >= 0 {
		return source.readable[i], nil
	} else if len(source.readable) == 0 {
		return queue{}, fmt.Errorf("%w: it has no queue that may be read", broker.ErrDenied)
	}
	return queueOf(m.BrokerKey, source.readable), nil
}

func (h *hold) Replay(ctx context.Context, group, topic string, msgs []broker.Message) (sent int, err error) {
	source, ready := h.sources[topic]
	if !ready {
		source, err = h.route(ctx, topic)
		if err == nil {
			err = h.mirror(ctx, &source, h.retryTopic(topic, group))
		}
		h.sources[topic] = source
	}
	if err = cmp.Or(err, h.relock(ctx)); err != nil {
		return 0, ofTopic(topic, err)
	}
	var homes []queue
	records := map[queue][]record{}
	receipts := map[queue][]int64{}
	for i := range msgs {
		m := &msgs[i]
		q, err := homeOf(m, &source)
		one, tooLarge := recordOf(m, m.BrokerKey, time.Time{}, replayed.Headers(m)...)
		if err = cmp.Or(err, tooLarge); err != nil {
			return 0, ofTopic(topic, err)
		}
		if records[q] == nil {
			homes = append(homes, q)
		}
		records[q] = append(records[q], one)
		receipts[q] = append(receipts[q], m.Receipt)
	}
	// A copy that is not confirmed would run, and leave its letter to be replayed again.
	for _, q := range homes {
		if err := h.checkDurable(ctx, q.in(h.retryTopic(topic, group))); err != nil {
			return 0, ofTopic(h.retryTopic(topic, group), err)
		}
	}
	for _, q := range homes {
		n, failure := h.sendAll(ctx, q.in(h.retryTopic(topic, group)), records[q])
		if err := h.mark(ctx, tombstones.Replayed, receipts[q][:n]); err != nil {
			return sent, err
		}
		sent += n
		if failure != nil {
			return sent, ofTopic(h.retryTopic(topic, group), failure)
		}
	}
	return sent, nil
}

func (h *hold) Purge(ctx context.Context, receipts []int64) error {
	if err := h.relock(ctx); err != nil {
		return ofTopic(h.name, err)
	}
	return h.mark(ctx, tombstones.Purged, receipts)
}

func (h *hold) Close() error {
	h.stop()
	if h.inDoubt {
		return nil
	}
	for _, list := range h.lists {
		h.letGo(list, toolGroup, h.holder)
	}
	return nil
}
