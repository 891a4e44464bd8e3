package rabbitmq

import (
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A lock is an exclusive queue, which goes when its connection does. That takes the right
// to configure. So weir setup makes a queue of that name that stays, and then the lock
// is to be its exclusive consumer. One name for both keeps members with either right apart.

// lock reports whether this connection now has the lock.
func (c *connection) lock(name string) (bool, error) {
	refusal := c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, amqp.Table{"x-queue-type": "classic"})
		return err
	})
	err := refusal
	if hasCode(refusal, amqp.ResourceLocked) || hasCode(refusal, amqp.AccessRefused) {
		if err = c.consumeAlone(name); hasCode(err, amqp.NotFound) {
			err = refusal
		}
	}
	switch {
	case err == nil:
		return true, nil
	case hasCode(err, amqp.ResourceLocked), hasCode(err, amqp.AccessRefused) && strings.Contains(err.Error(), "in exclusive use"):
		return false, nil
	}
	return false, fmt.Errorf("cannot take the lock %q, which takes the right to configure it, or weir setup and the right to read it: %w", name, classify(err))
}

// consumeAlone leaves its channel open for as long as the connection is.
func (c *connection) consumeAlone(queue string) error {
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	// This tells another's exclusive queue from one that stays, with no right to read it.
	if _, err = inspect(ch, queue); err == nil {
		_, err = ch.Consume(queue, "", true, true, false, false, nil)
	}
	return err
}

func (c *connection) provideLock(name string) error {
	err := c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{"x-queue-type": "classic"})
		return err
	})
	if hasCode(err, amqp.ResourceLocked) {
		return fmt.Errorf("a member that may configure has it now; stop that, and try again (%w)", err)
	}
	return err
}
