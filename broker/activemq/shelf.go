package activemq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

// A shelf is a queue for the copies of messages that were nearing the delivery limit of an ordered queue. Each claim
// takes all of it before the queue itself, so the order holds. The shelf has a limit too, and a copy that nears that is
// copied again. A copy therefore has a place, by which the shelf is sorted. docs/reference/formats.md describes it.
type shelf struct {
	broker *Broker
	conn   *connection
	name   string
	window              // has no receiver until that is needed
	sender *amqp.Sender // nil until it is needed
	limit  deliveryLimit
	last   int64 // the highest place
}

const (
	shelfHeader = "weir-shelf"
	placeHeader = "weir-place"
	shelfFormat = int64(1)
)

// A delivery is a message, and what settles it. For a message from the shelf, that is its envelope.
type delivery struct {
	message, settles *amqp.Message
	place            int64 // on the shelf, or zero
}

func deliveryOf(m *amqp.Message) delivery { return delivery{message: m, settles: m} }

// envelope wraps a message for the shelf. That hides it from the broker, which would otherwise act on its
// headers a second time.
func (d *delivery) envelope() (*amqp.Message, error) {
	encoded, err := d.encode()
	return &amqp.Message{
		Header:                &amqp.MessageHeader{Durable: true, Priority: defaultPriority},
		ApplicationProperties: map[string]any{shelfHeader: shelfFormat, placeHeader: d.place},
		Data:                  [][]byte{encoded},
	}, err
}

// encode returns a message's bytes. One from the shelf keeps those that it had there, by which its duplicates
// are recognised.
func (d *delivery) encode() ([]byte, error) {
	if d.settles != d.message {
		return d.settles.GetData(), nil
	}
	if encoded, err := d.message.MarshalBinary(); err == nil && decodes(encoded) {
		return encoded, nil
	}
	m, err := plainCopy(d.message) // the client cannot write every type that it reads
	if err != nil {
		return nil, err
	}
	return m.MarshalBinary()
}

// plainCopy is what a replay would send of a message.
func plainCopy(m *amqp.Message) (*amqp.Message, error) { return outgoing(new(messageOf("", m))) }

// openEnvelope unwraps a message from the shelf. It takes one that is no envelope as it is.
func openEnvelope(m *amqp.Message) (delivery, error) {
	format, _ := m.ApplicationProperties[shelfHeader].(int64)
	if format > shelfFormat {
		return delivery{}, fmt.Errorf("it has a message of format %d, which needs a newer weir", format)
	}
	if format < shelfFormat || !decodes(m.GetData()) {
		return deliveryOf(m), nil
	}
	d := delivery{message: new(amqp.Message), settles: m}
	d.place, _ = m.ApplicationProperties[placeHeader].(int64)
	return d, d.message.UnmarshalBinary(m.GetData())
}

// takeAll returns what earlier claims have left, in order. A sole consumer must have all of it.
func (s *shelf) takeAll(ctx context.Context, exclusive bool) (all []delivery, err error) {
	state, err := s.broker.queueStats(ctx, s.name)
	count := state.waiting()
	wait := 20 * quietTime
	switch unavailable := lacksManagement(err); {
	case unavailable:
		count = math.MaxInt64
		wait = 4 * quietTime
	case errors.Is(err, broker.ErrNoDestination), err == nil && state.messages == 0:
		return nil, nil
	case err != nil:
		return nil, err
	}
	s.limit = s.broker.limitOf(ctx, s.conn, state)
	if err := s.attach(ctx); err != nil {
		if count == math.MaxInt64 && isUnavailable(err) { // then no member with these permissions has used it
			return nil, nil
		}
		return nil, err
	}
	for int64(len(all)) < count {
		m, err := s.next(ctx, s.conn, readWindow, wait)
		if err != nil {
			return nil, err
		}
		if m == nil {
			break
		}
		d, err := openEnvelope(m)
		if err != nil {
			return nil, err
		}
		all = append(all, d)
		s.last = max(s.last, d.place)
	}
	if exclusive && int64(len(all)) < state.messages {
		return nil, fmt.Errorf("the broker handed over %d of its %d messages; another consumer has the rest", len(all), state.messages)
	}
	return s.sort(ctx, all)
}

func isUnavailable(err error) bool {
	return errors.Is(classify(err), broker.ErrDenied) || errors.Is(classify(err), broker.ErrNoDestination)
}

// sort orders deliveries by their places. It also drops the second copy of a place, which is left when a
// member dies before it has settled the first.
func (s *shelf) sort(ctx context.Context, all []delivery) (sorted []delivery, err error) {
	slices.SortStableFunc(all, func(a, b delivery) int { return cmp.Compare(a.place, b.place) })
	var duplicates []*amqp.Message
	for i, d := range all {
		if d.place != 0 && i+1 < len(all) && all[i+1].place == d.place && bytes.Equal(all[i+1].settles.GetData(), d.settles.GetData()) {
			duplicates = append(duplicates, d.settles)
		} else {
			sorted = append(sorted, d)
		}
	}
	return sorted, s.conn.accept(ctx, s.receiver, duplicates)
}

func (s *shelf) attach(ctx context.Context) (err error) {
	if s.receiver == nil {
		s.receiver, err = s.conn.receiver(ctx, queueAt(s.name), amqp.ReceiverOptions{Credit: manualCredit})
	}
	return err
}

// prepare returns nil if messages can be put on the shelf and taken from it. It stores nothing.
//
// The copies go over the connection that has the lock, so none arrives once another member has that.
func (s *shelf) prepare(ctx context.Context) (err error) {
	if s.sender != nil {
		return nil
	}
	if err := s.broker.Ensure(ctx, broker.Destination{Name: s.name}); err != nil {
		return err
	}
	if err := s.attach(ctx); err != nil {
		return err
	}
	s.sender, err = s.conn.sender(ctx, queueAt(s.name))
	return err
}

// exchange stores a copy of each delivery, takes that copy in its place, and only then settles the original.
func (s *shelf) exchange(ctx context.Context, deliveries []*delivery) error {
	var envelopes, originals []*amqp.Message
	awaited := map[int64]*delivery{}
	for _, d := range deliveries {
		if d.place == 0 {
			s.last++
			d.place = s.last
		}
		m, err := d.envelope()
		if err != nil {
			return err
		}
		envelopes = append(envelopes, m)
		originals = append(originals, d.settles)
		awaited[d.place] = d
	}
	if _, err := send(ctx, s.sender, envelopes...); err != nil {
		return err
	}
	for len(awaited) > 0 {
		m, err := s.next(ctx, s.conn, readWindow, requestTimeout)
		if m == nil {
			return cmp.Or(err, errors.New("the broker does not hand back the copies"))
		}
		place, _ := m.ApplicationProperties[placeHeader].(int64)
		if awaited[place] == nil {
			return errors.New("it has a message that was not there when the claim began")
		}
		awaited[place].settles = stripped(m)
		delete(awaited, place)
	}
	return s.conn.accept(ctx, s.receiver, originals)
}

// close hands back what is not settled, which the broker does not count against it.
func (s *shelf) close() error {
	if s.receiver == nil {
		return nil
	}
	return detach(s.receiver)
}
