package activemq

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/Azure/go-amqp"
)

// A lock is a lock, with a marker in it. It is a queue whose messages are all of one group, so the
// broker gives them to one consumer, until that has gone. Whoever wants the seat sends a knock, and has it
// once any message comes. The holder keeps the latest marker unsettled, and so leaves it to the next.
type lock struct {
	receiver *amqp.Receiver
	sender   *amqp.Sender
	held     map[string]*amqp.Message // by subject
	found    map[string][]byte        // their bodies, when the seat was taken
}

const (
	orderLock  = "lock"
	readerLock = "reader"

	lockGroup     = "seat"
	markerSubject = "marker"

	// probeInterval is for a standby whose knocks the holder has taken away.
	probeInterval = time.Second
)

func (c *connection) openLock(ctx context.Context, name string) (s *lock, err error) {
	s = &lock{held: map[string]*amqp.Message{}, found: map[string][]byte{}}
	s.receiver, err = c.receiver(ctx, queueAt(name), amqp.ReceiverOptions{Credit: 64})
	if err == nil {
		s.sender, err = c.sender(ctx, queueAt(name))
	}
	return s, err
}

// put need not outlive the broker, so it is not durable.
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

// tryAcquire reports whether the seat has come to this connection within wait.
func (l *lock) tryAcquire(ctx context.Context, c *connection, wait time.Duration) (bool, error) {
	probe := rand.Text()
	if err := l.put(ctx, probe, nil); err != nil {
		return false, err
	}
	m, err := c.receiveIfAny(ctx, l.receiver, wait)
	if m == nil {
		return false, err
	}
	// The last holder may have taken the first knock, so a second one marks the end of what it left.
	probe = rand.Text()
	for err = l.put(ctx, probe, nil); err == nil; {
		last := subjectOf(m) == probe
		err = l.take(ctx, m)
		if err == nil && last {
			for subject, m := range l.held {
				if body, _ := bodyOf(m); len(body) > 0 {
					l.found[subject] = body
				}
			}
			return true, nil
		}
		if err == nil {
			m, err = l.receiver.Receive(ctx, nil)
		}
	}
	return false, err
}

// take keeps a marker or a reach in place of the one before, and drops a knock.
func (l *lock) take(ctx context.Context, m *amqp.Message) error {
	if subject := subjectOf(m); subject == markerSubject || subject == boundSubject {
		m, l.held[subject] = l.held[subject], m
		if m == nil {
			return nil
		}
	}
	return l.receiver.AcceptMessage(ctx, m)
}

// maintain keeps the seat's queue short, until ctx ends or the seat is lost.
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

func (l *lock) leave() {
	if detach(l.receiver) == nil {
		_ = detach(l.sender) // the seat is free already
	}
}
