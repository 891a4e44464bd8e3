package activemq

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"strconv"

	"github.com/Azure/go-amqp"
)

// Artemis counts a lost connection against each message that was in hand, and at max-delivery-attempts moves
// the message to its own dead-letter address, or drops it. So a crash loop would take the innocent with it.
// weir setup lifts that limit. A member changes no setting, and replaces a message that nears the limit with a copy.
const (
	limitField = "maxDeliveryAttempts"

	defaultLimit deliveryLimit = 10
	noLimit      deliveryLimit = -1
)

// A deliveryLimit is an address's max-delivery-attempts.
type deliveryLimit int64

// deliveryCount returns how many deliveries of a message have failed.
func deliveryCount(m *amqp.Message) int64 {
	if m.Header == nil {
		return 0
	}
	return int64(m.Header.DeliveryCount)
}

// isNearLimit reports whether a message should be replaced. Crash quarantine has dealt with a poisonous one before that.
func (l deliveryLimit) isNearLimit(m *amqp.Message) bool {
	return l > 0 && deliveryCount(m) >= max(1, int64(l)*6/10)
}

// isAtRisk reports whether a message that cannot be replaced must not be kept in hand.
func (l deliveryLimit) isAtRisk(m *amqp.Message) bool {
	return l.isNearLimit(m) && deliveryCount(m) >= int64(l)-2
}

// limitOf returns the limit of a queue, or the default one if the broker does not tell.
func (b *Broker) limitOf(ctx context.Context, conn *connection, state queueState) deliveryLimit {
	if conn.classic {
		return noLimit
	}
	if state.flags == nil {
		return defaultLimit
	}
	settings, err := b.settingsOf(ctx, state.flags.Address)
	if err != nil || settings.Limit == nil {
		return defaultLimit
	}
	return *settings.Limit
}

// liftLimit removes a queue's delivery limit, for weir setup. It leaves an address alone that has other queues
// too, whose consumers may rely on the limit.
func (b *Broker) liftLimit(ctx context.Context, queue string) error {
	err := b.withManagement(ctx, func(ctx context.Context, c *connection) error {
		if c.classic {
			return nil
		}
		state, err := c.describeQueue(ctx, queue)
		if err != nil {
			return err
		}
		queues, err := list[struct{}](ctx, c, "listQueues", "address", state.flags.Address)
		if err != nil || len(queues) > 1 {
			return err
		}
		return c.liftLimitOf(ctx, state.flags.Address)
	})
	if lacksManagement(err) { // members protect the messages all the same
		return nil
	}
	return err
}

// liftLimitOf stores a setting, which replaces the one that the address has under its own name. The broker shows only
// the sum of all that match. So the setting repeats what a neighbouring name lacks, and goes on inheriting the rest.
func (c *connection) liftLimitOf(ctx context.Context, address string) error {
	lifted := json.RawMessage(strconv.Itoa(int(noLimit)))
	own, err := addressSettingsOf[map[string]json.RawMessage](ctx, c, address)
	if err != nil || bytes.Equal(own[limitField], lifted) {
		return err
	}
	inherited, err := addressSettingsOf[map[string]json.RawMessage](ctx, c, address+rand.Text())
	if err != nil {
		return err
	}
	maps.DeleteFunc(own, func(name string, value json.RawMessage) bool { return bytes.Equal(value, inherited[name]) })
	own[limitField] = lifted
	_, err = c.manage(ctx, "addAddressSettings", address, string(asJSON(own)))
	return err
}
