package activemq

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/Azure/go-amqp"
)

// A lock is a queue whose messages are all of one message group, so the broker gives them to one consumer
// until that has gone. Whoever wants the lock sends a probe, and has the lock once any message arrives. The
// lock also carries the marker: the holder keeps the latest one unsettled, and so leaves it to the next.
type lock struct {
	number   int // of a lock that members share a queue under
	receiver *amqp.Receiver
	sender   *amqp.Sender
	held     map[string]*amqp.Message // by subject
	found    map[string][]byte        // their bodies, when the lock was taken
}

const (
	orderLock  = "lock"
	readerLock = "reader"

	lockGroup     = "seat"
	markerSubject = "marker"

	// probeInterval is for a standby whose probes the holder has taken away.
	probeInterval = time.Second
)

// openLock attaches to a lock's queue. The lock is not held until tryAcquire says so.
func (c *connection) openLock(ctx context.Context, name string) (s *lock, err error) {
	s = &lock{held: map[string]*amqp.Message{}, found: map[string][]byte{}}
	s.receiver, err = c.receiver(ctx, queueAt(name), amqp.ReceiverOptions{Credit: 64})
	if err == nil {
		s.sender, err = c.sender(ctx, queueAt(name))
	}
	return s, err
}

// put sends a probe, a marker or a bound to the lock's queue. None has to outlive the broker, so it is not
// durable.
func (l *lock) put(ctx context.Context, subject string, body []byte) error {
	_, err := send(ctx, l.sender, &amqp.Message{Properties: &amqp.MessageProperties{GroupID: new(lockGroup), Subject: &subject}, Data: [][]byte{body}})
	return err
}

func subjectOf(m *amqp.Message) string {
	if m.Properties == nil || m.Properties.Subject == nil {
		return ""
	}
	return *m.Properties.Subject
}

// tryAcquire reports whether the lock has come to this connection within wait.
func (l *lock) tryAcquire(ctx context.Context, c *connection, wait time.Duration) (bool, error) {
	if err := l.put(ctx, rand.Text(), nil); err != nil {
		return false, err
	}
	first, err := c.receiveIfAny(ctx, l.receiver, wait)
	if first == nil {
		return false, err
	}
	err = l.readLeftovers(ctx, first)
	return err == nil, err
}

// readLeftovers reads what the last holder left in the lock's queue, beginning with m, and sets found.
// That holder may have taken the first probe, so a second one marks the end.
func (l *lock) readLeftovers(ctx context.Context, m *amqp.Message) error {
	end := rand.Text()
	if err := l.put(ctx, end, nil); err != nil {
		return err
	}
	for {
		isEnd := subjectOf(m) == end
		err := l.take(ctx, m)
		if err != nil {
			return err
		}
		if isEnd {
			break
		}
		if m, err = l.receiver.Receive(ctx, nil); err != nil {
			return err
		}
	}
	for subject, held := range l.held {
		if body, _ := bodyOf(held); len(body) > 0 {
			l.found[subject] = body
		}
	}
	return nil
}

// take settles a probe. It keeps a marker or a bound unsettled, and settles the one before.
func (l *lock) take(ctx context.Context, m *amqp.Message) error {
	subject := subjectOf(m)
	if subject != markerSubject && subject != boundSubject {
		return l.receiver.AcceptMessage(ctx, m)
	}
	previous := l.held[subject]
	l.held[subject] = m
	if previous == nil {
		return nil
	}
	return l.receiver.AcceptMessage(ctx, previous)
}

// maintain takes what arrives in the lock's queue, which keeps that short, until ctx ends or the lock is lost.
func (l *lock) maintain(ctx context.Context) error {
	for {
		m, err := l.receiver.Receive(ctx, nil)
		if err == nil {
			err = l.take(ctx, m)
		}
		if err != nil {
			return err
		}
	}
}

// leave releases the lock, or stops waiting for it.
func (l *lock) leave() {
	if detach(l.receiver) == nil {
		_ = detach(l.sender) // the lock is free already
	}
}
