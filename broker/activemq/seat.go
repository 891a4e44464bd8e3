package activemq

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/Azure/go-amqp"
)

// A seat is a lock, with a marker in it. It is a queue whose messages are all of one group, so the
// broker gives them to one consumer, until that has gone. Whoever wants the seat sends a knock, and has it
// once any message comes. The holder keeps the latest marker unsettled, and so leaves it to the next.
type seat struct {
	receiver *amqp.Receiver
	sender   *amqp.Sender
	held     map[string]*amqp.Message // by subject
	found    map[string][]byte        // their bodies, when the seat was taken
}

const (
	lockSeat   = "lock"
	readerSeat = "reader"

	seatGroup     = "seat"
	markerSubject = "marker"

	// knockInterval is for a standby whose knocks the holder has taken away.
	knockInterval = time.Second
)

func (c *connection) openSeat(ctx context.Context, name string) (s *seat, err error) {
	s = &seat{held: map[string]*amqp.Message{}, found: map[string][]byte{}}
	s.receiver, err = c.receiver(ctx, queueAt(name), amqp.ReceiverOptions{Credit: 64})
	if err == nil {
		s.sender, err = c.sender(ctx, queueAt(name))
	}
	return s, err
}

// put need not outlive the broker, so it is not durable.
func (s *seat) put(ctx context.Context, subject string, body []byte) error {
	_, err := send(ctx, s.sender, &amqp.Message{Properties: &amqp.MessageProperties{GroupID: new(seatGroup), Subject: &subject}, Data: [][]byte{body}})
	return err
}

func subjectOf(m *amqp.Message) string {
	if m.Properties == nil || m.Properties.Subject == nil {
		return ""
	}
	return *m.Properties.Subject
}

// knock reports whether the seat has come to this connection within wait.
func (s *seat) knock(ctx context.Context, c *connection, wait time.Duration) (bool, error) {
	knock := rand.Text()
	if err := s.put(ctx, knock, nil); err != nil {
		return false, err
	}
	m, err := c.receiveIfAny(ctx, s.receiver, wait)
	if m == nil {
		return false, err
	}
	// The last holder may have taken the first knock, so a second one marks the end of what it left.
	knock = rand.Text()
	for err = s.put(ctx, knock, nil); err == nil; {
		last := subjectOf(m) == knock
		err = s.take(ctx, m)
		if err == nil && last {
			for subject, m := range s.held {
				if body, _ := bodyOf(m); len(body) > 0 {
					s.found[subject] = body
				}
			}
			return true, nil
		}
		if err == nil {
			m, err = s.receiver.Receive(ctx, nil)
		}
	}
	return false, err
}

// take keeps a marker or a reach in place of the one before, and drops a knock.
func (s *seat) take(ctx context.Context, m *amqp.Message) error {
	if subject := subjectOf(m); subject == markerSubject || subject == reachSubject {
		m, s.held[subject] = s.held[subject], m
		if m == nil {
			return nil
		}
	}
	return s.receiver.AcceptMessage(ctx, m)
}

// tend keeps the seat's queue short, until ctx ends or the seat is lost.
func (s *seat) tend(ctx context.Context) error {
	for {
		m, err := s.receiver.Receive(ctx, nil)
		if err == nil {
			err = s.take(ctx, m)
		}
		if err != nil {
			return err
		}
	}
}

func (s *seat) leave() {
	if detach(s.receiver) == nil {
		_ = detach(s.sender) // the seat is free already
	}
}
