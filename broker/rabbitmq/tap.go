package rabbitmq

import (
	"context"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
)

// With no backlog, a queue gives each consumer a turn, whatever its prefetch. So a
// member that is to get more than another needs more consumers. Each beyond the first
// is a tap: a window on a channel of its own.
type tap struct {
	*window
	forwarded int  // the last of its consumers whose deliveries are passed on
	retired   bool // it takes no more, and closes once all that it has is finished
	dry       bool
}

// tapReceipts is the distance between the receipts of two taps.
const tapReceipts = 1 << 40

// A drop is what comes from a tap: deliveries, or with none the end of a consumer.
type drop struct {
	tap        *tap
	consumer   int
	deliveries []amqp.Delivery
}

// divide tends the taps, and returns each window's part of the credit.
func (c *claim) divide(ctx context.Context, turns int, credit broker.Credit) (broker.Credit, error) {
	if turns = min(max(1, turns), broker.MaxTurns); turns != c.turns {
		if err := c.setTurns(turns, credit); err != nil {
			return credit, err
		}
	}
	credit = broker.Credit{Want: (credit.Want + turns - 1) / turns, Max: (credit.Max + turns - 1) / turns}
	return credit, c.tendTaps(ctx, credit)
}

// setTurns opens or retires taps.
func (c *claim) setTurns(turns int, credit broker.Credit) error {
	c.turns = 1
	for _, t := range c.taps {
		if t.retired {
			continue
		}
		if c.turns < turns {
			c.turns++
			continue
		}
		t.retired = true
		if err := t.ch.Cancel(t.current().name, false); err != nil {
			return err
		}
	}
	for ; c.turns < turns; c.turns++ {
		w, err := openWindow(c.conn, c.main.queue, max(1, min(credit.Want, credit.Max)/turns), false)
		if err != nil {
			return err
		}
		c.tapsOpened++
		w.receipts = c.tapsOpened * tapReceipts
		c.taps = append(c.taps, &tap{window: w})
	}
	return nil
}

// tendTaps does for each tap what serve does for the main window.
func (c *claim) tendTaps(ctx context.Context, credit broker.Credit) (err error) {
	c.taps = slices.DeleteFunc(c.taps, func(t *tap) bool {
		if err != nil {
			return false
		}
		// Unlike the main window it waits for no fill: a tap that is too small is full.
		if size, change := t.target(credit); change && t.full() && !t.retired {
			err = t.resize(size)
		}
		if err == nil {
			err = t.acknowledge()
		}
		if t.forwarded < t.started {
			t.forwarded = t.started
			from, deliveries := drop{tap: t, consumer: t.started}, t.deliveries
			c.helpers.Go(func() { c.forward(ctx, from, deliveries) })
		}
		if !t.dry || t.unacked > 0 {
			return false
		}
		c.helpers.Go(func() {
			if pause.For(ctx, maxAckWait) { // see window.close
				_ = t.ch.Close() // it holds nothing
			}
		})
		return true
	})
	return err
}

func (c *claim) forward(ctx context.Context, from drop, deliveries <-chan amqp.Delivery) {
	for open := true; open; {
		from.deliveries = nil
		select {
		case d, ok := <-deliveries:
			if open = ok; ok {
				from.deliveries = gatherArrived(nil, d, deliveries)
			}
		case <-ctx.Done():
			return
		}
		select {
		case c.drops <- from:
		case <-ctx.Done():
			return
		}
	}
}

func (c *claim) receiveDrop(ctx context.Context, d drop) error {
	switch t := d.tap; {
	case len(d.deliveries) > 0:
		return c.receive(ctx, t.window, d.deliveries)
	case d.consumer < t.started:
	case t.retired:
		t.dry = true
	default:
		return errCancelled
	}
	return nil
}
